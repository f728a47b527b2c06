"""The configs of the small models that make_reference.py draws."""

Fields = dict[str, object]

COMMON: Fields = {
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "eos_token_id": 1,
    "pad_token_id": None,
}
# The families share their sizes, and so most of their kernels.
SMALL: Fields = {"vocab_size": 32, "hidden_size": 32, "head_dim": 8, "intermediate_size": 16}
SMALL_MOE: Fields = SMALL | {"num_local_experts": 4, "num_experts_per_tok": 2}
GLM: Fields = SMALL | {"model_type": "glm4_moe", "moe_intermediate_size": 16, "num_experts_per_tok": 2}
LATENT: Fields = {
    "vocab_size": 32,
    "hidden_size": 32,
    "intermediate_size": 16,
    "moe_intermediate_size": 16,
    "num_experts_per_tok": 2,
    "num_key_value_heads": 4,
    "kv_lora_rank": 16,
    "qk_nope_head_dim": 8,
    "qk_rope_head_dim": 4,
    "v_head_dim": 8,
}
GEMMA: Fields = SMALL | {
    "model_type": "gemma4_text",
    "global_head_dim": 16,
    "layer_types": ["sliding_attention", "full_attention"],
    "sliding_window": 11,
    "hidden_size_per_layer_input": 0,
}
DELTA: Fields = SMALL | {
    "head_dim": 16,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 16,
}
DELTA_MOE: Fields = DELTA | {
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 16,
    "shared_expert_intermediate_size": 32,
}
DEEPSEEK_V4: Fields = {
    "model_type": "deepseek_v4",
    "vocab_size": 32,
    "hidden_size": 16,
    "num_hidden_layers": 3,
    "num_key_value_heads": 1,
    "layer_types": ["sliding_attention", "compressed_sparse_attention", "heavily_compressed_attention"],
    "compress_rates": {"compressed_sparse_attention": 4, "heavily_compressed_attention": 12},
    "sliding_window": 7,
    "head_dim": 16,
    "q_lora_rank": 16,
    "o_groups": 2,
    "o_lora_rank": 8,
    "index_n_heads": 32,
    "index_head_dim": 8,
    "index_topk": 5,
    "partial_rotary_factor": 0.5,
    "rope_parameters": {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64},
    "mlp_layer_types": ["hash_moe", "moe", "moe"],
    "n_routed_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 16,
    "swiglu_limit": 1.5,
}

# Each folder's config.
MODELS: dict[str, Fields] = {
    "qwen3_moe_mixed": SMALL_MOE
    | {
        "model_type": "qwen3_moe",
        "moe_intermediate_size": 16,
        "mlp_only_layers": [1],
        "use_sliding_window": True,
        "sliding_window": 11,
        "rope_parameters": {"rope_type": "linear", "factor": 3.0, "rope_theta": 500.0},
    },
    "olmoe": SMALL_MOE | {"attention_bias": True},
    "mixtral": SMALL_MOE | {"sliding_window": 11},
    "mistral": SMALL | {"sliding_window": 11},
    "qwen2": SMALL | {"use_sliding_window": True, "sliding_window": 11, "max_window_layers": 1},
    "qwen2_moe": SMALL
    | {
        "num_experts": 4,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 16,
        "shared_expert_intermediate_size": 32,
        "mlp_only_layers": [1],
        "use_sliding_window": True,
        "sliding_window": 11,
    },
    "granitemoe": SMALL_MOE
    | {
        "embedding_multiplier": 3.0,
        "attention_multiplier": 0.2,
        "residual_multiplier": 0.4,
        "logits_scaling": 0.75,
        "tie_word_embeddings": True,
    },
    "glm4_moe": GLM
    | {
        "n_routed_experts": 8,
        "n_group": 4,
        "topk_group": 2,
        "routed_scaling_factor": 2.5,
        "attention_bias": True,
        "use_qk_norm": True,
    },
    "glm4_moe_plain": GLM | {"n_routed_experts": 4, "n_shared_experts": 2, "norm_topk_prob": False},
    "deepseek_v3": LATENT
    | {
        "q_lora_rank": 24,
        "n_routed_experts": 8,
        "n_group": 4,
        "topk_group": 2,
        "first_k_dense_replace": 1,
        "attention_bias": True,
        "rope_parameters": {
            "rope_type": "yarn",
            "rope_theta": 100.0,
            "factor": 4.0,
            "mscale": 0.8,
            "mscale_all_dim": 1.0,
            "original_max_position_embeddings": 64,
        },
    },
    "glm4_moe_lite": LATENT
    | {"q_lora_rank": None, "n_routed_experts": 4, "mlp_layer_types": ["sparse", "dense"]},
    "gpt_oss": SMALL_MOE | {"sliding_window": 11, "swiglu_limit": 1.5, "max_position_embeddings": 131072},
    "gemma4_text": GEMMA
    | {
        "enable_moe_block": True,
        "num_experts": 4,
        "top_k_experts": 2,
        "moe_intermediate_size": 16,
        "attention_k_eq_v": True,
        "num_global_key_value_heads": 1,
        "final_logit_softcapping": 3.0,
    },
    "gemma4_dense": GEMMA,
    "qwen3_next": DELTA_MOE | {"mlp_only_layers": [1], "norm_topk_prob": False},
    "qwen3_5_moe_text": DELTA_MOE,
    "qwen3_5_text": DELTA | {"attention_bias": True, "linear_conv_kernel_dim": 3},
    "deepseek_v4": DEEPSEEK_V4,
    # Its indexer selects every key, so rounding can change no selection.
    "deepseek_v4_all_keys": DEEPSEEK_V4 | {"index_topk": 17},
    "llama": SMALL
    | {
        "attention_bias": True,
        "mlp_bias": True,
        "rope_parameters": {
            "rope_type": "llama3",
            "rope_theta": 100.0,
            "factor": 8.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 32,
        },
    },
    "qwen3": SMALL
    | {
        "use_sliding_window": True,
        "sliding_window": 11,
        "max_window_layers": 1,
        "rope_parameters": {
            "rope_type": "yarn",
            "rope_theta": 100.0,
            "factor": 4.0,
            "original_max_position_embeddings": 64,
        },
    },
}

"""At level full, every two choices that can go together do so in some case. tests/training verifies that."""

# "" leaves the default.
CHOICES = (
    ("dense", "moe"),
    ("", "4layers"),
    ("fsdp1", "fsdp2 foreach"),
    ("1rank", "2ranks", "4ranks"),
    ("", "ulysses2"),
    ("padded", "packed"),
    ("sdpa", "flash"),
    ("", "micro1", "dynamic"),
    ("", "bf16"),
    ("sft", "ppo"),
    ("", "temperature"),
    ("", "unclipped"),
    ("", "recompute"),
    ("", "offload"),
    ("", "lora"),
    ("", "pictures"),
)

PAIRS = (
    "dense fsdp1 4ranks padded flash ppo recompute",
    "dense fsdp1 4ranks ulysses2 packed flash micro1 sft temperature offload lora pictures",
    "dense fsdp2 foreach 2ranks ulysses2 packed flash bf16 ppo recompute offload",
    "dense fsdp2 foreach 2ranks ulysses2 packed flash dynamic sft unclipped recompute lora pictures",
    "dense 4layers fsdp1 1rank padded flash dynamic sft unclipped offload lora pictures",
    "dense 4layers fsdp1 4ranks packed sdpa dynamic bf16 ppo temperature unclipped recompute lora",
    "dense 4layers fsdp2 foreach 1rank padded sdpa micro1 bf16 sft recompute",
    "moe fsdp1 1rank packed flash micro1 ppo temperature unclipped recompute lora",
    "moe fsdp2 foreach 2ranks padded sdpa micro1 sft pictures",
    "moe fsdp2 foreach 4ranks ulysses2 packed flash bf16 sft temperature unclipped offload",
    "moe 4layers fsdp1 1rank padded sdpa bf16 ppo recompute offload lora pictures",
    "moe 4layers fsdp1 2ranks padded sdpa dynamic bf16 ppo temperature pictures",
)

//! The setting that meets each cause in each framework, and where it goes.

use crate::run::{Cause, Facts, Framework, Memory, Variety, size};

pub fn for_log(facts: &Facts, cause: Cause) -> Vec<String> {
    use {Cause::*, Framework::*};
    let on_host = facts.memory == Some(Memory::Host);
    let advice: &[&str] = match (cause, facts.framework, facts.variety) {
        (SharedMemory, ..) => &[
            "Docker: add --shm-size=8g to `docker run`. Kubernetes: mount an emptyDir with `medium: Memory` at /dev/shm.",
            "Or lower num_workers in the DataLoader; with 0 it uses no shared memory.",
        ],
        (HostKilled, _, Some(Variety::Kubernetes)) => &[
            "Raise resources.limits.memory in the pod's spec.",
            "Or use fewer loader workers, and do not hold the dataset in memory.",
        ],
        (HostKilled, _, Some(Variety::Slurm)) => &[
            "Raise `#SBATCH --mem` in the job script; `sacct -j JOB -o MaxRSS` shows what it reached.",
            "Or use fewer loader workers.",
        ],
        (HostKilled, _, Some(Variety::Cgroup)) => &[
            "Raise the container's limit (`docker run --memory`, or resources.limits.memory).",
            "Or use fewer loader workers.",
        ],
        (HostKilled, ..) => &[
            "Use fewer loader workers or a shorter prefetch queue, and do not hold the dataset in memory.",
            "If it dies only after hours, look for a leak with `batchfit check --soak 10m`.",
        ],
        (_, _, Some(Variety::BareKill)) => &[],
        (_, _, Some(Variety::PinnedMemory)) => {
            &["Raise TF_GPU_HOST_MEM_LIMIT_IN_MB in the environment, or lower the batch or the prefetch depth."]
        }
        (_, _, Some(Variety::Mps)) => &[
            "Lower the batch, and close other programs that use the GPU.",
            "PYTORCH_MPS_HIGH_WATERMARK_RATIO in the environment raises the limit, at the price of swapping.",
        ],
        (OtherProcess, Vllm, _) => {
            &["End the other process, or start vLLM with a --gpu-memory-utilization below the share that is free."]
        }
        (OtherProcess, TensorFlow | Jax, _) => &[
            "Find the holder with `batchfit devices`: often a notebook kernel or an earlier run. Or pick another card with CUDA_VISIBLE_DEVICES.",
            "To share a card, start each TensorFlow job with TF_FORCE_GPU_ALLOW_GROWTH=true, and each JAX job with XLA_PYTHON_CLIENT_PREALLOCATE=false.",
        ],
        (OtherProcess, ..) => &[
            "Find the holder with `batchfit devices`: often a notebook kernel or an earlier run. Or pick another card with CUDA_VISIBLE_DEVICES.",
        ],
        (KvCache, LlamaCpp, _) => {
            &["Lower --ctx-size, or quantise the cache with --cache-type-k q8_0 --cache-type-v q8_0."]
        }
        (KvCache, ..) => &[
            "Start vLLM with a lower --max-model-len, or a higher --gpu-memory-utilization.",
            "Or halve the cache with --kv-cache-dtype fp8.",
        ],
        (Weights, LlamaCpp, _) => {
            &["Lower --n-gpu-layers, so that the rest stay on the host, or use a smaller quantisation."]
        }
        (Weights, PyTorch, _) => &[
            "Load in half precision, from_pretrained(..., dtype=torch.bfloat16), or spread the model with device_map=\"auto\".",
        ],
        (Weights, ..) => &[
            "Use a smaller model or a larger device. In training, an optimizer such as Adam keeps two more copies of every weight.",
        ],
        (Cap, OnnxRuntime, _) => &[
            "Raise gpu_mem_limit in the provider's options, or max_mem in the arena's configuration; or lower the batch.",
        ],
        (Cap, ..) => &[
            "Raise or remove torch.cuda.set_per_process_memory_fraction() in the script, or per_process_memory_fraction in PYTORCH_ALLOC_CONF; or lower the batch.",
        ],
        (Fragmentation, PyTorch, Some(Variety::Hip)) => &[
            "Set PYTORCH_ALLOC_CONF=expandable_segments:True in the environment (PYTORCH_HIP_ALLOC_CONF up to PyTorch 2.9).",
        ],
        (Fragmentation, PyTorch, _) => &[
            "Set PYTORCH_ALLOC_CONF=expandable_segments:True in the environment (PYTORCH_CUDA_ALLOC_CONF up to PyTorch 2.9).",
            "Inputs of one fixed length fragment less.",
        ],
        (Fragmentation, ..) => {
            &["Set TF_GPU_ALLOCATOR=cuda_malloc_async in the environment, and leave memory growth off."]
        }
        (SingleTensor, ..) => &[
            "Check the shape at the last line of your own code in the traceback. If it is right, compute it in chunks.",
        ],
        (_, LlamaCpp, _) => &["Lower --ubatch-size and --batch-size."],
        (_, PyTorch, Some(Variety::Driver)) => &[],
        (_, PyTorch, _) => &[
            "Lower the batch. For inference, run the model under `with torch.inference_mode():`.",
            "For training, keep the effective batch by gradient accumulation, and use torch.autocast or torch.utils.checkpoint.",
        ],
        (_, TensorFlow, _) if !on_host => &[
            "Lower batch_size in fit() or predict(), or call keras.mixed_precision.set_global_policy(\"mixed_float16\") before building the model.",
            "Memory growth and a lower fraction cannot help: they add no memory.",
        ],
        (_, Jax, _) if !on_host => &[
            "Lower the batch, or wrap large blocks in jax.checkpoint.",
            "JAX uses 75% of a card by default; XLA_CLIENT_MEM_FRACTION=0.95 in the environment raises that.",
        ],
        (_, NumPy, _) => {
            &["Work in chunks, use a narrower dtype such as float32, or keep the array on disk with numpy.memmap."]
        }
        _ => &["Lower the batch."],
    };
    advice.iter().map(|line| line.to_string()).collect()
}

/// The one thing that would settle an undetermined cause.
pub fn next_look(facts: &Facts) -> &'static str {
    match (facts.variety, facts.memory, facts.framework) {
        (Some(Variety::BareKill), ..) => {
            "`dmesg | grep -i 'killed process'`, or the pod's or job's status: a time limit also sends SIGKILL"
        }
        (_, Some(Memory::Host), _) => {
            "how much the machine or container has free when the job starts, which `batchfit devices` shows"
        }
        (_, _, Framework::TensorFlow) => "the `Limit` and `InUse` lines of the allocator's dump, further up the log",
        _ => "`nvidia-smi` just before the job starts, to see whether something else holds the card",
    }
}

/// The command that would measure it.
pub fn command(facts: &Facts) -> String {
    let limit = facts.capacity_bytes.filter(|_| facts.memory == Some(Memory::Host));
    let memory = limit.map_or(String::new(), |bytes| format!(" --memory {}", size::flag_bytes(bytes)));
    let device = if facts.memory == Some(Memory::Host) { " --device cpu" } else { "" };
    let workload = match facts.framework {
        Framework::OnnxRuntime => "model.onnx",
        Framework::Candle | Framework::Rust => "-- ./your-program --batch-size {batch}",
        Framework::LlamaCpp => "-- llama-bench -m model.gguf -ub {batch}",
        _ => "-- python your_script.py --batch-size {batch}",
    };
    format!("batchfit tune{device}{memory} {workload}")
}

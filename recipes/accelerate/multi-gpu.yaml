# Set the number of GPUs with --num_processes.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
gpu_ids: all
num_machines: 1
num_processes: 8
mixed_precision: bf16

# On each node, add --machine_rank and --main_process_ip. All nodes must share the output folder.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
gpu_ids: all
num_machines: 2
num_processes: 16
main_process_port: 29500
rdzv_backend: static
mixed_precision: bf16

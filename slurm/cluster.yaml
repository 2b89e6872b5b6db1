# Copy this file to cluster.yaml in the folder that you submit from. Every key is optional.
# If a run sets train.devices, train.nodes, train.accelerator or train.threads, its job asks for that hardware instead.
partition: gpu
account: null
gpus: 4             # GPUs per node, each with its own task. With 0, and no GPUs in `options`, runs train on CPUs.
gpu_type: null      # The type of GPU, such as h100.
nodes: 1            # Nodes per run.
cpus: 8             # CPUs per task.
memory: 64G         # Memory per node.
time: 24:00:00      # The time limit of a job. A run that needs longer saves a checkpoint and is requeued.
warning: 300        # How long before the time limit to send the checkpoint signal, in seconds or as M:S.
at_once: null       # The most jobs of an array that may run at the same time.
pack: 1             # How many runs one job trains, one after another. Raise it for short runs on one device.
options: []         # More sbatch options for the training jobs, such as --qos=long or --gpus-per-node=4.
cpu_partition: null # The partition for the jobs that use no GPU: preparing the store, baselines and the report.
cpu_options: []     # More sbatch options for those jobs.
setup: []           # Shell lines that every job runs first, such as `module load cuda`.

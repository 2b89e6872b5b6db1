# Copy this to cluster.yaml in the folder that you submit from. Every key is optional.
# A run's own train.devices, train.nodes, train.accelerator and train.threads win over gpus, nodes and cpus.
partition: gpu
account: null
gpus: 4             # on each node, with one task for each; 0 trains on CPUs
gpu_type: null      # such as h100
nodes: 1            # for each run
cpus: 8             # for each task
memory: 64G         # on each node
time: 24:00:00      # a run that needs longer saves, and is requeued
warning: 300        # the seconds (or M:S) before the time limit at which it is told to
at_once: null       # the most runs at a time
pack: 1             # the runs that one job trains in turn; above 1 for runs of seconds, on one device
options: []         # more flags of sbatch for the training, such as --qos=long
cpu_partition: null # for preparing, baselines and reporting, which ask for no GPU
cpu_options: []
setup: []           # shell lines that each job runs first, such as `module load cuda`

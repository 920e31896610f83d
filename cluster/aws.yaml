# For Ray's cluster launcher: shards on on-demand CPU machines, and workers on spot GPUs.
# Fill in the image, and then, from the repository's root:
#   export RAY_AUTH_MODE=token && ray get-auth-token --generate >/dev/null
#   ray up cluster/aws.yaml --disable-usage-stats
#   ray dashboard cluster/aws.yaml     # an SSH tunnel to 127.0.0.1:8265, for `ray job submit`
#   ray down cluster/aws.yaml
# Jobs set cluster.shard_resource=shard, cluster.worker_resource=worker and cluster.device=cuda.
cluster_name: distgraph
max_workers: 6
idle_timeout_minutes: 5

# Ray makes a security group that admits SSH, and the cluster's own machines.
provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: false
auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.2xlarge
      ImageId: &image ami-REPLACE # Ubuntu 24.04 with NVIDIA's driver
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true}
  shard:
    min_workers: 2
    max_workers: 2
    resources: {shard: 1}
    node_config:
      InstanceType: r6i.2xlarge
      ImageId: *image
      BlockDeviceMappings: *disk
      # The profile that Ray makes for the head. It opens all of S3, so narrow it to your buckets.
      IamInstanceProfile: &profile {Name: ray-autoscaler-v1}
  worker:
    min_workers: 0
    max_workers: 4
    resources: {worker: 1}
    node_config:
      InstanceType: g6.2xlarge
      InstanceMarketOptions: {MarketType: spot}
      ImageId: *image
      BlockDeviceMappings: *disk
      IamInstanceProfile: *profile

file_mounts:
  ~/.ray/auth_token: ~/.ray/auth_token
  ~/source/distgraph: distgraph
  ~/source/pyproject.toml: pyproject.toml
  ~/source/README.md: README.md
  ~/source/requirements.txt: requirements.txt
rsync_exclude: ["**/__pycache__"]

setup_commands:
  - sudo apt-get update && sudo apt-get install -y python3-venv
  - python3 -m venv ~/venv
  - cd ~/source && ~/venv/bin/pip install -c requirements.txt '.[s3]' boto3
  - |
    cat >~/distgraph.env <<'END'
    export PATH=$HOME/venv/bin:$PATH RAY_AUTH_MODE=token RAY_JOB_STOP_WAIT_TIME_S=120
    export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled
    END
    grep -q distgraph.env ~/.bashrc || echo 'source ~/distgraph.env' >>~/.bashrc

head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379

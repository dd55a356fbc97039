# Flink's settings for `mediastorm up` and docker-compose.yml, which add the addresses and folders.
taskmanager.numberOfTaskSlots: 16
taskmanager.cpu.cores: 16
# Each slot goes to the least used TaskManager. By default a job would fill the first one.
taskmanager.load-balance.mode: SLOTS

# `up` starts the JVMs without Flink's scripts, so every part of their memory is stated.
jobmanager.memory.heap.size: 768m
jobmanager.memory.off-heap.size: 256m
jobmanager.memory.jvm-metaspace.size: 1024m
jobmanager.memory.jvm-overhead.min: 192m
jobmanager.memory.jvm-overhead.max: 192m
taskmanager.memory.framework.heap.size: 128m
taskmanager.memory.framework.off-heap.size: 128m
# A message is copied several times on its way to Python. Half of this is too little for eight jobs at the size limit.
taskmanager.memory.task.heap.size: 3968m
taskmanager.memory.task.off-heap.size: 1536m
taskmanager.memory.network.min: 256m
taskmanager.memory.network.max: 256m
# Python workers reserve a share of this, but nothing allocates it.
taskmanager.memory.managed.size: 4096m
taskmanager.memory.jvm-metaspace.size: 1024m
taskmanager.memory.jvm-overhead.min: 256m
taskmanager.memory.jvm-overhead.max: 256m

# A dead TaskManager refuses connections and is given up after three beats. One that is only slow has a minute.
heartbeat.interval: 1 s
heartbeat.rpc-failure-threshold: 3
heartbeat.timeout: 60 s
pekko.ask.timeout: 60 s
taskmanager.slot.timeout: 10 s
cluster.registration.error-delay: 500 ms
cluster.registration.refused-registration-delay: 500 ms
cluster.registration.max-timeout: 2 s

# It changes a running job's parallelism at a checkpoint. A job waits for lost slots however long that takes.
jobmanager.scheduler: adaptive
jobmanager.adaptive-scheduler.executing.cooldown-after-rescaling: 0 s
jobmanager.adaptive-scheduler.submission.resource-wait-timeout: 1000 d

# One to fall back on if the latest cannot be read. Flink ignores this in a job's own settings.
execution.checkpointing.num-retained: 2

# The REST API reports a job's state and metrics as they are now.
web.refresh-interval: 500 ms
metrics.fetcher.update-interval: 1 s
web.submit.enable: false

# `flink run` lives for seconds, too short for the optimising compiler to pay.
env.java.opts.client: -XX:TieredStopAtLevel=1 -XX:+UseSerialGC

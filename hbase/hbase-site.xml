<?xml version="1.0"?>
<configuration>
  <!-- Addresses and folders. The launcher gives each mediastorm.* value as a Java system property. -->
  <property><name>hbase.rootdir</name><value>file://${mediastorm.data}/root</value></property>
  <property><name>hbase.tmp.dir</name><value>${java.io.tmpdir}</value></property>
  <property><name>hbase.zookeeper.property.dataDir</name><value>${mediastorm.data}/zookeeper</value></property>
  <property><name>hbase.zookeeper.quorum</name><value>127.0.0.1</value></property>
  <property><name>hbase.zookeeper.property.clientPortAddress</name><value>127.0.0.1</value></property>
  <property><name>hbase.zookeeper.property.clientPort</name><value>${mediastorm.zookeeper.port}</value></property>
  <property><name>hbase.master.hostname</name><value>localhost</value></property>
  <property><name>hbase.master.ipc.address</name><value>127.0.0.1</value></property>
  <property><name>hbase.master.port</name><value>${mediastorm.master.port}</value></property>
  <property><name>hbase.unsafe.regionserver.hostname</name><value>localhost</value></property>
  <property><name>hbase.regionserver.ipc.address</name><value>127.0.0.1</value></property>
  <property><name>hbase.regionserver.port</name><value>${mediastorm.regionserver.port}</value></property>
  <property><name>hbase.master.info.port</name><value>-1</value></property>
  <property><name>hbase.regionserver.info.port</name><value>-1</value></property>
  <property><name>hbase.thrift.info.port</name><value>-1</value></property>

  <!-- ZooKeeper, the master and one region server share a process and a local disk. -->
  <property><name>hbase.cluster.distributed</name><value>false</value></property>
  <property><name>hbase.unsafe.stream.capability.enforce</name><value>false</value></property>
  <property><name>hbase.wal.provider</name><value>filesystem</value></property>
  <property><name>zookeeper.session.timeout.localHBaseCluster</name><value>120000</value></property>
  <property><name>hbase.zookeeper.property.maxSessionTimeout</name><value>120000</value></property>

  <!-- The launcher makes every write to the data folder synchronous, so write in large pieces. -->
  <property><name>io.file.buffer.size</name><value>1048576</value></property>

  <!-- There is no second region server to wait for. -->
  <property><name>hbase.master.wait.on.regionservers.mintostart</name><value>1</value></property>
  <property><name>hbase.master.wait.on.regionservers.maxtostart</name><value>1</value></property>
  <property><name>hbase.regionserver.msginterval</name><value>1000</value></property>

  <!-- Rows are large, written once and cached by their readers: favour the write buffer, and compact and split seldom. -->
  <property><name>hbase.regionserver.global.memstore.size</name><value>0.45</value></property>
  <property><name>hfile.block.cache.size</name><value>0.1</value></property>
  <property><name>hbase.hregion.memstore.flush.size</name><value>268435456</value></property>
  <property><name>hbase.hregion.memstore.mslab.enabled</name><value>false</value></property>
  <property><name>hbase.hstore.compaction.min</name><value>12</value></property>
  <property><name>hbase.hstore.compaction.max</name><value>24</value></property>
  <property><name>hbase.hstore.blockingStoreFiles</name><value>200</value></property>
  <property><name>hbase.regionserver.region.split.policy</name><value>org.apache.hadoop.hbase.regionserver.ConstantSizeRegionSplitPolicy</value></property>
  <property><name>hbase.regionserver.handler.count</name><value>12</value></property>
  <property><name>hbase.regionserver.logroll.multiplier</name><value>2</value></property>
  <property><name>hbase.master.cleaner.interval</name><value>30000</value></property>
  <property><name>hbase.master.logcleaner.ttl</name><value>60000</value></property>
  <property><name>hbase.master.hfilecleaner.ttl</name><value>60000</value></property>

  <!-- The Thrift server has a thread for each connection. -->
  <property><name>hbase.thrift.minWorkerThreads</name><value>512</value></property>
  <property><name>hbase.thrift.maxWorkerThreads</name><value>1000</value></property>
</configuration>

"""The comparison of Ringwater with Apache Kafka and ZooKeeper, which `benches/compare` runs."""

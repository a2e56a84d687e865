"""The comparison of Ringwater with Apache Kafka, which `benches/compare` runs."""

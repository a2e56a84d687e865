package main

import (
	"context"
	"fmt"
	"time"

	"github.com/IBM/sarama"
)

// saramaClient keeps sarama's default Kafka version, so it speaks older requests than franz-go.
type saramaClient struct{}

func (saramaClient) admin() sarama.ClusterAdmin {
	return must(sarama.NewClusterAdmin([]string{broker}, sarama.NewConfig()))
}

func (s saramaClient) create(topic string, config map[string]*string) {
	admin := s.admin()
	defer admin.Close()
	detail := sarama.TopicDetail{NumPartitions: 1, ReplicationFactor: 1, ConfigEntries: config}
	succeed(admin.CreateTopic(topic, &detail, false))
}

func (s saramaClient) delete(topic string) {
	admin := s.admin()
	defer admin.Close()
	succeed(admin.DeleteTopic(topic))
}

// partitionCounts avoids the admin's ListTopics, which also sends DescribeConfigs.
func (saramaClient) partitionCounts() map[string]int {
	client := must(sarama.NewClient([]string{broker}, sarama.NewConfig()))
	defer client.Close()
	counts := map[string]int{}
	for _, topic := range must(client.Topics()) {
		counts[topic] = len(must(client.Partitions(topic)))
	}
	return counts
}

func (saramaClient) produce(topic string, records []record, with settings) (offsets []int64) {
	config := sarama.NewConfig()
	config.Producer.Return.Successes = true
	config.Producer.Partitioner = sarama.NewManualPartitioner
	config.Producer.RequiredAcks = sarama.RequiredAcks(with.acks)
	succeed(config.Producer.Compression.UnmarshalText([]byte(with.codec)))
	if with.idempotent {
		config.Producer.Idempotent = true
		config.Net.MaxOpenRequests = 1
	}
	producer := must(sarama.NewSyncProducer([]string{broker}, config))
	defer producer.Close()

	var messages []*sarama.ProducerMessage
	for _, r := range records {
		m := &sarama.ProducerMessage{Topic: topic, Timestamp: time.UnixMilli(r.timestamp)}
		m.Key, m.Value = sarama.ByteEncoder(r.key), sarama.ByteEncoder(r.value)
		for _, h := range r.headers {
			m.Headers = append(m.Headers, sarama.RecordHeader{Key: []byte(h[0]), Value: []byte(h[1])})
		}
		messages = append(messages, m)
	}
	succeed(producer.SendMessages(messages))
	for _, m := range messages {
		offsets = append(offsets, m.Offset)
	}
	return offsets
}

func (saramaClient) consume(topic string, start int64, count int) (records []record) {
	config := sarama.NewConfig()
	config.Consumer.Return.Errors = true
	config.Consumer.MaxWaitTime = 100 * time.Millisecond
	consumer := must(sarama.NewConsumer([]string{broker}, config))
	defer consumer.Close()
	partition := must(consumer.ConsumePartition(topic, 0, start))
	defer partition.Close()
	for len(records) < count {
		select {
		case err := <-partition.Errors():
			panic(err)
		case m := <-partition.Messages():
			r := record{m.Offset, m.Timestamp.UnixMilli(), m.Key, m.Value, nil}
			for _, h := range m.Headers {
				r.headers = append(r.headers, [2]string{string(h.Key), string(h.Value)})
			}
			records = append(records, r)
		}
	}
	return records
}

func (saramaClient) offset(topic string, timestamp int64) (int64, error) {
	client := must(sarama.NewClient([]string{broker}, sarama.NewConfig()))
	defer client.Close()
	return client.GetOffset(topic, 0, timestamp)
}

func (saramaClient) join(stay context.Context, as membership) {
	config := sarama.NewConfig()
	config.Consumer.MaxWaitTime = briskInterval
	config.Consumer.Fetch.Default = as.fetchBytes
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.Offsets.AutoCommit.Enable = !as.byHand
	config.Consumer.Offsets.AutoCommit.Interval = briskInterval
	config.Consumer.Group.InstanceId = as.instance
	config.Consumer.Group.Session.Timeout = 45 * time.Second // As in the other clients.
	config.Consumer.Group.Heartbeat.Interval = briskInterval
	config.Consumer.Group.Rebalance.Retry.Backoff = 5 * briskInterval
	config.Consumer.Group.Rebalance.GroupStrategies = map[string][]sarama.BalanceStrategy{
		"eager":       {sarama.NewBalanceStrategyRange()},
		"cooperative": {sarama.NewBalanceStrategyCooperativeSticky()},
	}[as.protocol]
	group := must(sarama.NewConsumerGroup([]string{broker}, as.group, config))
	defer group.Close()
	for stay.Err() == nil {
		succeed(group.Consume(stay, []string{as.topic}, saramaHandler{as}))
	}
}

type saramaHandler struct{ membership }

func (saramaHandler) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (saramaHandler) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (h saramaHandler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	fmt.Println("assigned", claim.Topic(), claim.Partition())
	defer fmt.Println("revoked", claim.Topic(), claim.Partition())
	for m := range claim.Messages() {
		sayRead(m.Topic, m.Partition, m.Offset, m.Timestamp, m.Key, m.Value)
		session.MarkMessage(m, "")
		if h.byHand {
			session.Commit()
		}
	}
	return nil
}

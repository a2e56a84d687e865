package main

import (
	"slices"

	"github.com/IBM/sarama"
)

type saramaTransactor struct{ sarama.SyncProducer }

func (saramaClient) transactor() transactor {
	config := sarama.NewConfig()
	config.Producer.Return.Successes = true
	config.Producer.Partitioner = sarama.NewManualPartitioner
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Producer.Idempotent = true
	config.Producer.Transaction.ID = transactionalID
	config.Net.MaxOpenRequests = 1
	return saramaTransactor{must(sarama.NewSyncProducer([]string{broker}, config))}
}

func (t saramaTransactor) close() {
	succeed(t.Close())
}

func (t saramaTransactor) begin() {
	succeed(t.BeginTxn())
}

func (t saramaTransactor) write(topic string, values []string) {
	for i, value := range values {
		_, _, err := t.SendMessage(&sarama.ProducerMessage{Topic: topic, Partition: int32(i), Value: sarama.StringEncoder(value)})
		succeed(err)
	}
}

func (saramaTransactor) copy(topic, tag string) {
	panic("no check has sarama copy")
}

func (t saramaTransactor) end(commit bool) {
	if commit {
		succeed(t.CommitTxn())
	} else {
		succeed(t.AbortTxn())
	}
}

func (saramaTransactor) read(topic, last string) (values []string) {
	config := sarama.NewConfig()
	config.Consumer.IsolationLevel = sarama.ReadCommitted
	config.Consumer.MaxWaitTime = briskInterval
	consumer := must(sarama.NewConsumer([]string{broker}, config))
	defer consumer.Close()
	partition := must(consumer.ConsumePartition(topic, 0, sarama.OffsetOldest))
	defer partition.Close()
	for !slices.Contains(values, last) {
		values = append(values, string((<-partition.Messages()).Value))
	}
	return values
}

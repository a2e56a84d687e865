package main

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// A franzTransactor has a session only if it copies.
type franzTransactor struct {
	*kgo.Client
	session *kgo.GroupTransactSession
}

var readCommitted = kgo.FetchIsolationLevel(kgo.ReadCommitted())

func (franzClient) transactor() transactor {
	options := []kgo.Opt{
		kgo.SeedBrokers(strings.Split(broker, ",")...),
		kgo.TransactionalID(transactionalID),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.MetadataMinAge(briskInterval),
	}
	var t franzTransactor
	if source == "" {
		t.Client = must(kgo.NewClient(options...))
	} else {
		t.session = must(kgo.NewGroupTransactSession(append(options,
			kgo.ConsumerGroup(transactionalID), kgo.ConsumeTopics(source), kgo.FetchMaxWait(briskInterval), readCommitted,
		)...))
		t.Client = t.session.Client()
	}
	if _, _, err := t.ProducerID(ctx); err != nil {
		t.Close()
		panic(err)
	}
	return t
}

func (t franzTransactor) close() {
	t.Close()
}

func (t franzTransactor) begin() {
	if t.session == nil {
		succeed(t.BeginTransaction())
	} else {
		succeed(t.session.Begin())
	}
}

func (t franzTransactor) write(topic string, values []string) {
	var messages []*kgo.Record
	for i, value := range values {
		messages = append(messages, &kgo.Record{Topic: topic, Partition: int32(i), Value: []byte(value)})
	}
	succeed(t.ProduceSync(ctx, messages...).FirstErr())
}

func (t franzTransactor) copy(topic, tag string) {
	briefly, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
	defer cancel()
	fetches := t.session.PollFetches(briefly)
	if err := fetches.Err(); err != context.DeadlineExceeded {
		succeed(err)
	}
	var messages []*kgo.Record
	for _, m := range fetches.Records() {
		messages = append(messages, &kgo.Record{Topic: topic, Partition: m.Partition, Value: append([]byte(tag), m.Value...)})
	}
	succeed(t.ProduceSync(ctx, messages...).FirstErr())
}

func (t franzTransactor) end(commit bool) {
	if t.session == nil {
		succeed(t.EndTransaction(ctx, kgo.TransactionEndTry(commit)))
	} else if committed := must(t.session.End(ctx, kgo.TransactionEndTry(commit))); commit && !committed {
		panic("aborted instead")
	}
}

func (franzTransactor) read(topic, last string) (values []string) {
	from := map[string]map[int32]kgo.Offset{topic: {0: kgo.NewOffset().AtStart()}}
	consumer := franzClient{}.connect(kgo.ConsumePartitions(from), readCommitted)
	defer consumer.Close()
	for !slices.Contains(values, last) {
		fetches := consumer.PollFetches(ctx)
		succeed(fetches.Err())
		for _, m := range fetches.Records() {
			values = append(values, string(m.Value))
		}
	}
	return values
}

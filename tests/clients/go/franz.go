package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

type franzClient struct{}

var (
	ctx         = context.Background()
	franzAcks   = map[int]kgo.Acks{0: kgo.NoAck(), 1: kgo.LeaderAck(), -1: kgo.AllISRAcks()}
	franzCodecs = map[string]kgo.CompressionCodec{
		"none":   kgo.NoCompression(),
		"gzip":   kgo.GzipCompression(),
		"snappy": kgo.SnappyCompression(),
		"lz4":    kgo.Lz4Compression(),
		"zstd":   kgo.ZstdCompression(),
	}
)

func (franzClient) connect(options ...kgo.Opt) *kgo.Client {
	return must(kgo.NewClient(append(options, kgo.SeedBrokers(broker))...))
}

func (f franzClient) create(topic string, config map[string]*string) {
	admin := kadm.NewClient(f.connect())
	defer admin.Close()
	must(admin.CreateTopic(ctx, 1, 1, config, topic))
}

func (f franzClient) delete(topic string) {
	admin := kadm.NewClient(f.connect())
	defer admin.Close()
	must(admin.DeleteTopic(ctx, topic))
}

func (f franzClient) partitionCounts() map[string]int {
	admin := kadm.NewClient(f.connect())
	defer admin.Close()
	counts := map[string]int{}
	for name, topic := range must(admin.ListTopics(ctx)) {
		counts[name] = len(topic.Partitions)
	}
	return counts
}

func (f franzClient) produce(topic string, records []record, with settings) (offsets []int64) {
	options := []kgo.Opt{
		kgo.AllowAutoTopicCreation(),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(franzCodecs[with.codec]),
		kgo.RequiredAcks(franzAcks[with.acks]),
	}
	if !with.idempotent {
		options = append(options, kgo.DisableIdempotentWrite())
	}
	producer := f.connect(options...)
	defer producer.Close()

	var messages []*kgo.Record
	for _, r := range records {
		m := &kgo.Record{Topic: topic, Key: r.key, Value: r.value, Timestamp: time.UnixMilli(r.timestamp)}
		for _, h := range r.headers {
			m.Headers = append(m.Headers, kgo.RecordHeader{Key: h[0], Value: []byte(h[1])})
		}
		messages = append(messages, m)
	}
	succeed(producer.ProduceSync(ctx, messages...).FirstErr())
	for _, m := range messages {
		offsets = append(offsets, m.Offset)
	}
	return offsets
}

func (f franzClient) consume(topic string, start int64, count int) (records []record) {
	from := map[string]map[int32]kgo.Offset{topic: {0: kgo.NewOffset().At(start)}}
	consumer := f.connect(kgo.ConsumePartitions(from))
	defer consumer.Close()
	for len(records) < count {
		fetches := consumer.PollFetches(ctx)
		succeed(fetches.Err())
		for _, m := range fetches.Records() {
			r := record{m.Offset, m.Timestamp.UnixMilli(), m.Key, m.Value, nil}
			for _, h := range m.Headers {
				r.headers = append(r.headers, [2]string{h.Key, string(h.Value)})
			}
			records = append(records, r)
		}
	}
	return records
}

// offset asks directly, because kadm hides "not found" behind the latest offset.
func (f franzClient) offset(topic string, timestamp int64) (int64, error) {
	client := f.connect()
	defer client.Close()
	partition := kmsg.NewListOffsetsRequestTopicPartition()
	partition.Timestamp = timestamp
	request := kmsg.NewPtrListOffsetsRequest()
	request.Topics = []kmsg.ListOffsetsRequestTopic{
		{Topic: topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{partition}},
	}
	response, err := request.RequestWith(ctx, client)
	if err != nil {
		return 0, err
	}
	found := response.Topics[0].Partitions[0]
	return found.Offset, kerr.ErrorForCode(found.ErrorCode)
}

func (f franzClient) join(stay context.Context, as membership) {
	consumer := f.connect(f.groupOptions(as)...)
	defer consumer.Close()
	for {
		fetches := consumer.PollFetches(stay)
		if stay.Err() != nil {
			return
		}
		succeed(fetches.Err())
		for _, m := range fetches.Records() {
			sayRead(m.Topic, m.Partition, m.Offset, m.Timestamp, m.Key, m.Value)
		}
		if as.byHand {
			succeed(consumer.CommitRecords(ctx, fetches.Records()...))
		}
	}
}

func (franzClient) groupOptions(as membership) []kgo.Opt {
	say := func(event string) func(context.Context, *kgo.Client, map[string][]int32) {
		return func(_ context.Context, _ *kgo.Client, topics map[string][]int32) {
			for topic, partitions := range topics {
				for _, partition := range partitions {
					fmt.Println(event, topic, partition)
				}
			}
		}
	}
	options := map[string][]kgo.Opt{
		"eager":       {kgo.Balancers(kgo.RangeBalancer())},
		"cooperative": {kgo.Balancers(kgo.CooperativeStickyBalancer())},
		"consumer":    {kgo.ServerSideBalancer()},
	}[as.protocol]
	if as.byHand {
		options = append(options, kgo.DisableAutoCommit())
	} else {
		options = append(options, kgo.AutoCommitInterval(briskInterval))
	}
	if as.instance != "" {
		options = append(options, kgo.InstanceID(as.instance))
	}
	if strings.HasPrefix(as.topic, "^") {
		options = append(options, kgo.ConsumeRegex(), kgo.MetadataMinAge(briskInterval), kgo.MetadataMaxAge(time.Second))
	}
	return append(options,
		kgo.ConsumerGroup(as.group),
		kgo.ConsumeTopics(as.topic),
		kgo.HeartbeatInterval(briskInterval),
		kgo.FetchMaxWait(briskInterval),
		kgo.FetchMaxPartitionBytes(as.fetchBytes),
		kgo.OnPartitionsAssigned(say("assigned")),
		kgo.OnPartitionsRevoked(say("revoked")),
		kgo.OnPartitionsLost(say("revoked")),
	)
}

// The checks for franz-go and sarama. The argument names the client.
// A second argument makes the program a `member` of a consumer group, or a `transactor`, instead.
package main

import (
	"context"
	"fmt"
	"os"
	"reflect"
	"strings"
	"time"
)

const (
	earliest = -2
	latest   = -1
	notFound = -1
	timeout  = 20 * time.Second
)

var (
	broker  = os.Getenv("BROKER")
	codecs  = []string{"none", "gzip", "snappy", "lz4", "zstd"}
	startMs = time.Now().Add(-time.Hour).UnixMilli()
	records = makeRecords(100)
)

// A client works on partition 0, except in a group. It panics on an error that is not worth retrying.
type client interface {
	create(topic string, config map[string]*string)
	delete(topic string)
	partitionCounts() map[string]int
	produce(topic string, records []record, with settings) (offsets []int64)
	consume(topic string, start int64, count int) []record
	offset(topic string, timestamp int64) (int64, error)
	join(stay context.Context, as membership)
	transactor() transactor
}

type settings struct {
	codec      string
	acks       int
	idempotent bool
}

type record struct {
	offset, timestamp int64
	key, value        []byte
	headers           [][2]string
}

func makeRecords(count int64) (records []record) {
	for i := range count {
		// The padding makes even a lone null record shrink: clients send uncompressed what does not.
		headers := [][2]string{{"n", fmt.Sprint(i)}, {"padding", strings.Repeat("x", 300)}}
		r := record{offset: i, timestamp: startMs + 1000*i, headers: headers}
		if i%10 != 3 {
			r.key = fmt.Append(nil, "key-", i)
		}
		if i%10 != 7 {
			r.value = []byte(strings.Repeat(fmt.Sprint("value-", i), 50))
		}
		records = append(records, r)
	}
	return records
}

type suite struct {
	name string
	client
}

func main() {
	name := os.Args[1]
	s := suite{name, map[string]client{"franz-go": franzClient{}, "sarama": saramaClient{}}[name]}
	if len(os.Args) > 2 {
		map[string]func(client){"member": runMember, "transactor": runTransactor}[os.Args[2]](s.client)
		return
	}
	plain := settings{codec: "none", acks: -1}
	idempotent := settings{codec: "none", acks: -1, idempotent: true}

	for _, codec := range codecs {
		s.check("writes and reads "+codec, func() {
			topic := s.newTopic(codec, nil)
			s.roundTrip(topic, settings{codec: codec, acks: -1})
			fmt.Println("stored", topic, codec, len(records))
		})
	}
	for i, sent := range codecs {
		stored := codecs[(i+1)%len(codecs)]
		s.check("writes "+sent+" and reads it recompressed to "+stored, func() {
			setting := strings.Replace(stored, "none", "uncompressed", 1)
			topic := s.newTopic(sent+"-to-"+stored, map[string]*string{"compression.type": &setting})
			s.roundTrip(topic, settings{codec: sent, acks: -1})
			fmt.Println("stored", topic, stored, len(records))
		})
	}
	for _, acks := range []int{0, 1, -1} {
		s.check(fmt.Sprint("writes with acks=", acks), func() {
			s.roundTrip(s.newTopic(fmt.Sprint("acks", acks), nil), settings{codec: "none", acks: acks})
		})
	}
	s.check("writes idempotently", func() {
		s.roundTrip(s.newTopic("idempotent", nil), idempotent)
	})
	s.check("finds offsets and reads from the middle", func() {
		topic := s.newTopic("offsets", nil)
		s.produce(topic, records, plain)
		expect("earliest", must(s.offset(topic, earliest)), 0)
		expect("latest", must(s.offset(topic, latest)), 100)
		expect("before the first", must(s.offset(topic, startMs-1)), 0)
		expect("between two", must(s.offset(topic, startMs+39_001)), 40)
		expect("exact", must(s.offset(topic, startMs+50_000)), 50)
		expect("after the last", must(s.offset(topic, startMs+99_001)), notFound)
		s.expectRecords(topic, records[42:])
	})
	s.check("creates a topic by writing to it", func() {
		s.roundTrip(name+"-automatic", idempotent)
		expect("partitions", s.partitionCounts()[name+"-automatic"], 3)
	})
	s.check("sees a deleted topic go and come back empty", func() {
		topic := s.newTopic("deleted", nil)
		s.roundTrip(topic, plain)
		s.delete(topic)
		eventually("the topic goes", func() bool { return s.partitionCounts()[topic] == 0 })
		s.roundTrip(s.newTopic("deleted", nil), plain)
	})
}

func (s suite) newTopic(suffix string, config map[string]*string) string {
	topic := s.name + "-" + suffix
	s.create(topic, config)
	eventually("the topic is listed", func() bool { return s.partitionCounts()[topic] == 1 })
	eventually("the topic ends at 0", func() bool {
		end, err := s.offset(topic, latest)
		return err == nil && end == 0
	})
	return topic
}

func (s suite) roundTrip(topic string, with settings) {
	offsets := s.produce(topic, records, with)
	if with.acks != 0 {
		for i, r := range records {
			expect("acknowledged offset", offsets[i], r.offset)
		}
	}
	s.expectRecords(topic, records)
	expect("end", must(s.offset(topic, latest)), int64(len(records)))
}

func (s suite) expectRecords(topic string, want []record) {
	got := s.consume(topic, want[0].offset, len(want))
	expect("number of records", len(got), len(want))
	for i := range want {
		expect("record", got[i], want[i])
	}
}

// check runs body, which fails by panicking, and reports in the form that `run` reads.
func (s suite) check(name string, body func()) {
	outcome := make(chan any, 1)
	go func() {
		defer func() { outcome <- recover() }()
		body()
	}()
	var failure any
	select {
	case failure = <-outcome:
	case <-time.After(timeout):
		failure = "timed out"
	}
	if failure == nil {
		fmt.Println("ok", s.name, name)
	} else {
		fmt.Printf("FAIL %s %s: %v\n", s.name, name, failure)
	}
}

// eventually retries for a few seconds: Kafka answers a topic change before it takes effect.
func eventually(what string, holds func() bool) {
	for start := time.Now(); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Since(start) > 5*time.Second {
			panic("gave up waiting until " + what)
		}
	}
}

func expect[T any](what string, got, want T) {
	if !reflect.DeepEqual(got, want) {
		panic(fmt.Sprintf("%s: got %v, want %v", what, got, want))
	}
}

func must[T any](value T, err error) T {
	succeed(err)
	return value
}

func succeed(err error) {
	if err != nil {
		panic(err)
	}
}

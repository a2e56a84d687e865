package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"strconv"
	"time"
)

const briskInterval = 100 * time.Millisecond

// A membership says how to take part in a consumer group, as python/members.py describes it.
type membership struct {
	group, topic, protocol, instance string
	byHand                           bool
	fetchBytes                       int32
}

func runMember(c client) {
	untilInputEnds, cancel := context.WithCancel(context.Background())
	go func() {
		defer cancel()
		must(io.ReadAll(os.Stdin))
	}()
	c.join(untilInputEnds, membership{
		group:      os.Getenv("GROUP"),
		topic:      os.Getenv("TOPIC"),
		protocol:   os.Getenv("PROTOCOL"),
		instance:   os.Getenv("INSTANCE"),
		byHand:     os.Getenv("COMMIT") == "manual",
		fetchBytes: int32(must(strconv.Atoi(os.Getenv("FETCH_BYTES")))),
	})
}

func sayRead(topic string, partition int32, offset int64, timestamp time.Time, key, value []byte) {
	if value == nil {
		value = []byte("null")
	}
	fmt.Println("read", topic, partition, offset, timestamp.UnixMilli(), string(key), string(value))
}

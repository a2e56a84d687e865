package main

import (
	"bufio"
	"fmt"
	"os"
	"strings"
)

var (
	transactionalID = os.Getenv("TRANSACTIONAL_ID")
	source          = os.Getenv("SOURCE")
)

// A transactor is as python/transactors.py describes it. It panics on an error.
type transactor interface {
	begin()
	write(topic string, values []string)
	copy(topic, tag string)
	end(commit bool)
	read(topic, last string) []string
	close()
}

func runTransactor(c client) {
	var t transactor
	for commands := bufio.NewScanner(os.Stdin); commands.Scan(); {
		answer(func() []string {
			switch words := strings.Fields(commands.Text()); words[0] {
			case "init":
				if t != nil {
					t.close()
					t = nil
				}
				t = c.transactor()
			case "begin":
				t.begin()
			case "write":
				t.write(words[1], words[2:])
			case "copy":
				t.copy(words[1], words[2])
			case "commit", "abort":
				t.end(words[0] == "commit")
			case "read":
				return t.read(words[1], words[2])
			default:
				panic(words[0])
			}
			return nil
		})
	}
}

func answer(obey func() []string) {
	defer func() {
		if failure := recover(); failure != nil {
			fmt.Println("error", failure)
		}
	}()
	fmt.Println("ok", strings.Join(obey(), " "))
}

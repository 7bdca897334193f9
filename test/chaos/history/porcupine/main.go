// Checks that the operations on each key of a history are linearizable. It reads a file with one JSON step a
// line, and prints a line for each key that is not, or that Porcupine cannot decide in time.
package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"sort"
	"time"

	"github.com/anishathalye/porcupine"
)

// Raise it, and the least version in infra/tools/catalog.mjs, with any change here: a built copy is kept.
const version = "1.0"

const searchTimeMax = time.Minute

type step struct {
	Key, Kind                        string
	Call, At, Value, Version, Expect int64
}

// A row, or an inbox whose value is its length.
type cell struct {
	present        bool
	value, version int64
}

func apply(state, input, _ any) (bool, any) {
	now, s := state.(cell), input.(step)
	newer := s.Version > now.version
	expected := now.present && now.version == s.Expect
	written := cell{true, s.Value, s.Version}
	switch s.Kind {
	case "insert":
		return newer && !now.present, written
	case "put":
		return newer, written
	case "swap":
		return newer && expected, written
	case "add":
		return newer && now.present, cell{true, now.value + s.Value, s.Version}
	case "delete":
		return newer, cell{false, 0, s.Version}
	case "read":
		return now == written, now
	case "DuplicateId":
		return now.present, now
	case "RowNotFound":
		return !now.present, now
	case "StaleRow":
		return !expected, now
	case "enqueue":
		return s.Value == now.value+1, written
	case "length":
		return s.Value == now.value, now
	}
	return false, now
}

func readSteps(path string) map[string][]porcupine.Operation {
	file, err := os.Open(path)
	if err != nil {
		log.Fatal(err)
	}
	defer file.Close()
	byKey := map[string][]porcupine.Operation{}
	for decoder := json.NewDecoder(bufio.NewReader(file)); decoder.More(); {
		var s step
		if err := decoder.Decode(&s); err != nil {
			log.Fatal(err)
		}
		byKey[s.Key] = append(byKey[s.Key], porcupine.Operation{Input: s, Call: s.Call, Return: s.At})
	}
	return byKey
}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: lakefront-porcupine FILE | --version")
	}
	if os.Args[1] == "--version" {
		fmt.Println(version)
		return
	}
	model := porcupine.Model{
		Init: func() any { return cell{} },
		Step: apply,
	}
	var failures []string
	for key, operations := range readSteps(os.Args[1]) {
		if result := porcupine.CheckOperationsTimeout(model, operations, searchTimeMax); result != porcupine.Ok {
			failures = append(failures, fmt.Sprintf("%s: %s, with %d operations", key, result, len(operations)))
		}
	}
	sort.Strings(failures)
	for _, failure := range failures {
		fmt.Println(failure)
	}
}

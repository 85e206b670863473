// QUORUM TABLE [CODEC]. Uses gohbase on a table with the family f, and prints what it finds as JSON.
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"log"
	"os"
	"time"

	"github.com/tsuna/gohbase"
	"github.com/tsuna/gohbase/hrpc"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func column(value []byte) map[string]map[string][]byte {
	return map[string]map[string][]byte{"f": {"q": value}}
}

func main() {
	options := []gohbase.Option{}
	for _, codec := range os.Args[3:] {
		options = append(options, gohbase.CompressionCodec(codec))
	}
	client, table := gohbase.NewClient(os.Args[1], options...), os.Args[2]
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	found := map[string]any{}

	// It is longer than one compressed chunk.
	large := bytes.Repeat([]byte("0123456789"), 100_000)
	must(client.Put(must(hrpc.NewPutStr(ctx, table, "a", column(large)))))
	found["large"] = bytes.Equal(must(client.Get(must(hrpc.NewGetStr(ctx, table, "a")))).Cells[0].Value, large)
	alone := must(client.Get(must(hrpc.NewGetStr(ctx, table, "a", hrpc.SkipBatch()))))
	found["alone"] = bytes.Equal(alone.Cells[0].Value, large)
	found["sum"] = must(client.Increment(must(hrpc.NewIncStrSingle(ctx, table, "n", "f", "q", 7))))
	claim := func() bool {
		return must(client.CheckAndPut(must(hrpc.NewPutStr(ctx, table, "z", column([]byte("mine")))), "f", "q", nil))
	}
	found["claims"] = []bool{claim(), claim()}

	rows, scanner := []string{}, client.Scan(must(hrpc.NewScanStr(ctx, table)))
	for row, err := scanner.Next(); err != io.EOF; row, err = scanner.Next() {
		rows = append(rows, string(must(row, err).Cells[0].Row))
	}
	found["rows"] = rows
	must(os.Stdout.Write(must(json.Marshal(found))))
}

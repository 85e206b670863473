// ADDRESS USER DIRECTORY LOCAL_FILE. Uses colinmarc/hdfs, and prints what it finds as JSON.
package main

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"os"

	"github.com/colinmarc/hdfs/v2"
)

const blockSize = 1 << 20

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func write(writer *hdfs.FileWriter, data []byte) {
	must(writer.Write(data))
	// The client does not retry a `complete` that answers false.
	check(writer.Close())
}

func main() {
	options := hdfs.ClientOptions{Addresses: []string{os.Args[1]}, User: os.Args[2]}
	client := must(hdfs.NewClient(options))
	home, data := os.Args[3], must(os.ReadFile(os.Args[4]))
	file, moved := home+"/file", home+"/moved"
	found := map[string]any{}

	check(client.MkdirAll(home, 0o755))
	write(must(client.CreateFile(file, 3, blockSize, 0o644)), data[:1_500_001])
	write(must(client.Append(file)), data[1_500_001:1_500_100])
	write(must(client.Append(file)), data[1_500_100:])
	found["appended"] = bytes.Equal(must(client.ReadFile(file)), data)
	reader, part := must(client.Open(file)), make([]byte, 1000)
	must(reader.ReadAt(part, blockSize-500))
	found["readAt"] = bytes.Equal(part, data[blockSize-500:blockSize+500])
	found["checksum"] = hex.EncodeToString(must(reader.Checksum()))

	_, err := client.Create(file)
	found["exists"] = os.IsExist(err)
	check(client.Rename(file, moved))
	_, err = client.Stat(file)
	found["missing"] = os.IsNotExist(err)
	must(client.Truncate(moved, blockSize))
	check(client.Chmod(moved, 0o600))
	check(client.SetXAttr(moved, "user.colour", "blue"))
	found["xattrs"] = must(client.GetXAttrs(moved, "user.colour"))
	listing := []string{}
	for _, entry := range must(client.ReadDir(home)) {
		listing = append(listing, fmt.Sprint(entry.Name(), " ", entry.Size(), " ", entry.Mode()))
	}
	found["listing"] = listing
	check(client.RemoveAll(home))
	check(json.NewEncoder(os.Stdout).Encode(found))
}

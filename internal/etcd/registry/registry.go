// Package registry reads from etcd in which form the API servers have stored their objects. It writes nothing.
package registry

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/runtime"
)

// etcd limits a page only by its number of keys, so that number follows the size of the values. A page that still turns out
// larger than maxPageBytes is not received, and is asked for again.
const (
	firstPageKeys, maxPageKeys = 16, 512
	pageBytes, maxPageBytes    = 4 << 20, 32 << 20
	pageTimeout                = 30 * time.Second
)

// Object describes one value.
type Object struct {
	Key string
	// APIVersion is empty if the value is encrypted, or is neither protobuf nor JSON.
	APIVersion string
	Size       int
}

// Scan calls visit for each page of the keys from one key until just before another. Each page shows the newest data.
func Scan(ctx context.Context, client *clientv3.Client, from, end string, visit func([]Object) error) error {
	request := &pb.RangeRequest{Key: []byte(from), RangeEnd: []byte(end), Limit: firstPageKeys}
	for {
		objects, more, err := read(ctx, client, request)
		if status.Code(err) == codes.ResourceExhausted && request.Limit > 1 {
			request.Limit = max(request.Limit/16, 1)
			continue
		}
		if err != nil {
			return fmt.Errorf("reading %q from etcd: %w", request.Key, err)
		}
		if len(objects) == 0 {
			return nil
		}
		if err := visit(objects); err != nil || !more {
			return err
		}
		largest := 1
		for _, object := range objects {
			largest = max(largest, object.Size)
		}
		request.Key, request.Limit = []byte(After(objects)), int64(min(max(pageBytes/largest, 1), maxPageKeys))
	}
}

// After returns the first key that can follow a page.
func After(page []Object) string { return page[len(page)-1].Key + "\x00" }

func read(ctx context.Context, client *clientv3.Client, request *pb.RangeRequest) (objects []Object, more bool, _ error) {
	ctx, cancel := context.WithTimeout(ctx, pageTimeout)
	defer cancel()
	reply, err := clientv3.RetryKVClient(client).Range(ctx, request, grpc.WaitForReady(true), grpc.MaxCallRecvMsgSize(maxPageBytes))
	for _, kv := range reply.GetKvs() {
		objects = append(objects, Object{Key: string(kv.Key), APIVersion: apiVersionOf(kv.Value), Size: len(kv.Value)})
	}
	return objects, reply.GetMore(), err
}

func apiVersionOf(value []byte) string {
	if message, isProtobuf := bytes.CutPrefix(value, []byte("k8s\x00")); isProtobuf {
		var envelope runtime.Unknown
		if envelope.Unmarshal(message) != nil {
			return ""
		}
		return envelope.APIVersion
	}
	// The field is nearly always the first or the second, so the rest of a large object is not parsed.
	fields := json.NewDecoder(bytes.NewReader(value))
	if start, _ := fields.Token(); start != json.Delim('{') {
		return ""
	}
	for {
		name, err := fields.Token()
		if name == "apiVersion" {
			var apiVersion string
			_ = fields.Decode(&apiVersion) // it stays empty
			return apiVersion
		}
		if err != nil || fields.Decode(new(json.RawMessage)) != nil {
			return ""
		}
	}
}

package store

import (
	"crypto/aes"
	"crypto/cipher"
	"encoding/json"
	"fmt"
	"sync/atomic"

	"github.com/klauspost/compress/s2"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// valueFormat is the first byte of every value. The rest is S2-compressed and then sealed with AES-GCM,
// because configuration and add-ons may hold users' secrets.
const valueFormat = 1

type codec struct {
	// ciphers has the cipher that seals, and then the others that open.
	ciphers *atomic.Pointer[[]cipher.AEAD]
}

func newCodec(key []byte, others ...[]byte) (codec, error) {
	c := codec{new(atomic.Pointer[[]cipher.AEAD])}
	return c, c.use(key, others...)
}

func (c codec) use(key []byte, others ...[]byte) error {
	var ciphers []cipher.AEAD
	for _, each := range append([][]byte{key}, others...) {
		block, err := aes.NewCipher(each)
		if err != nil {
			return fmt.Errorf("the store's key: %w", err)
		}
		aead, err := cipher.NewGCMWithRandomNonce(block)
		if err != nil {
			return err
		}
		ciphers = append(ciphers, aead)
	}
	c.ciphers.Store(&ciphers)
	return nil
}

// seal encrypts a value and binds it to its etcd key, so that it cannot be passed off as another key's value.
func (c codec) seal(key string, data []byte) string {
	return string((*c.ciphers.Load())[0].Seal([]byte{valueFormat}, nil, s2.Encode(nil, data), []byte(key)))
}

func (c codec) open(key string, value []byte) ([]byte, error) {
	if len(value) == 0 || value[0] != valueFormat {
		return nil, fmt.Errorf("etcd key %s is in a format that this skegd does not know; upgrade it", key)
	}
	for _, aead := range *c.ciphers.Load() {
		if compressed, err := aead.Open(nil, nil, value[1:], []byte(key)); err == nil {
			return s2.Decode(nil, compressed)
		}
	}
	return nil, fmt.Errorf("etcd key %s is damaged, or was written with another cluster's key", key)
}

func put[T any](c codec, key string, record T, options ...clientv3.OpOption) clientv3.Op {
	data, err := json.Marshal(record)
	if err != nil {
		panic(err) // only for a type that JSON cannot hold
	}
	return clientv3.OpPut(key, c.seal(key, data), options...)
}

func decode[T any](c codec, key, value []byte) (T, error) {
	var record T
	data, err := c.open(string(key), value)
	if err != nil {
		return record, err
	}
	if err := json.Unmarshal(data, &record); err != nil {
		return record, fmt.Errorf("etcd key %s: %w", key, err)
	}
	return record, nil
}

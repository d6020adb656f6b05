//go:build machines

package machines

import (
	"bufio"
	"encoding/binary"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// network is an Ethernet switch on Unix sockets, so that the guests' traffic never meets the host's network.
type network struct {
	dir   string
	mu    sync.Mutex
	ports map[byte]chan []byte // by the last byte of the guest's MAC address
}

func newNetwork(t *testing.T) *network {
	dir, err := os.MkdirTemp("", "machines") // t.TempDir is too long for a socket's name
	require.NoError(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	return &network{dir: dir, ports: map[byte]chan []byte{}}
}

// plug returns the socket to which a guest connects its card.
func (n *network) plug(t *testing.T, name string, number byte) string {
	path := filepath.Join(n.dir, name)
	listener, err := net.Listen("unix", path)
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	queue := make(chan []byte, 1024)
	n.mu.Lock()
	defer n.mu.Unlock()
	n.ports[number] = queue

	go func() {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		defer conn.Close()
		go n.receive(number, bufio.NewReader(conn))
		for {
			select {
			case frame := <-queue:
				_, _ = conn.Write(frame) // a guest that is off loses it
			case <-t.Context().Done():
				return
			}
		}
	}()
	return path
}

// receive forwards one guest's frames. QEMU puts a length of four bytes before each.
func (n *network) receive(from byte, r *bufio.Reader) {
	for {
		length, err := r.Peek(4)
		if err != nil {
			return
		}
		frame := make([]byte, 4+binary.BigEndian.Uint32(length))
		if _, err := io.ReadFull(r, frame); err != nil {
			return
		}
		broadcast, to := frame[4]&1 == 1, frame[9]
		n.mu.Lock()
		for number, queue := range n.ports {
			if number != from && (broadcast || number == to) {
				select {
				case queue <- frame:
				default: // a guest that does not read must not hold up the others
				}
			}
		}
		n.mu.Unlock()
	}
}

package balancer

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// bufferSize fits one TLS record.
	bufferSize = 17 << 10
	// lingerTime is how long a client may go on sending to a server that has gone.
	lingerTime = 5 * time.Second
)

// relay carries one connection's bytes both ways.
type relay struct {
	client, server *net.TCPConn
	shutdown       *atomic.Pointer[shutdown]
	abort          context.CancelFunc // ends run's context
	opening        opening
}

// run returns when both sides have finished sending, or either has failed.
func (r *relay) run(ctx context.Context) {
	defer context.AfterFunc(ctx, func() {
		r.client.Close()
		r.server.Close()
	})()
	var replies sync.WaitGroup
	replies.Go(r.toClient)
	r.toServer(ctx)
	replies.Wait()
}

func (r *relay) toServer(ctx context.Context) {
	buffer := make([]byte, bufferSize)
	for {
		n, err := r.client.Read(buffer)
		if err != nil {
			r.finish(r.server, err)
			return
		}
		if r.opening.mayHold(buffer[:n]) {
			if left := r.shutdown.Load().holdLeft(time.Now()); left > 0 {
				sleep(ctx, left)
			}
		}
		if _, err := r.server.Write(buffer[:n]); err != nil {
			// Closing now would reset the connection, and could cost the client the server's last words.
			_ = r.client.SetReadDeadline(time.Now().Add(lingerTime))
			_, _ = io.Copy(io.Discard, r.client)
			return
		}
	}
}

func (r *relay) toClient() {
	buffer := make([]byte, bufferSize)
	for {
		n, err := r.server.Read(buffer)
		if err != nil {
			r.finish(r.client, err)
			return
		}
		r.opening.answered.Store(true)
		if _, err := r.client.Write(buffer[:n]); err != nil {
			r.abort()
			return
		}
	}
}

// finish passes the end of one side's stream on to the other.
func (r *relay) finish(other *net.TCPConn, readErr error) {
	if errors.Is(readErr, io.EOF) {
		_ = other.CloseWrite() // if that side has gone, its own reader finds out
	} else {
		r.abort()
	}
}

// opening follows the start of a connection, to tell whether it can be held. Only established HTTP/2 connections get
// a GOAWAY. Holding a TLS handshake or an HTTP/1 request would deliver it just after the server stopped taking any.
type opening struct {
	answered atomic.Bool // since the client last sent
	turns    int         // times that the client has sent after an answer
	offersH2 bool
}

// alpnH2 is how a ClientHello offers HTTP/2.
var alpnH2 = []byte("\x02h2")

// mayHold must see everything that the client sends.
func (o *opening) mayHold(sent []byte) bool {
	// After the ClientHello, the first turn ends the handshake, and the HTTP/2 preface comes no later than the
	// start of the second. There always is a second: the client acknowledges the server's settings.
	const prefaceTurn = 2
	if o.turns >= prefaceTurn {
		return o.offersH2
	}
	if o.answered.Swap(false) {
		o.turns++
	}
	if o.turns == 0 && bytes.Contains(sent, alpnH2) {
		o.offersH2 = true
	}
	return false
}

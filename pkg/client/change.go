package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"iter"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
)

// restartAllowance is how long Change waits for a daemon that went away with the request.
const restartAllowance = 30 * time.Second

// Change writes a new revision, or previews it. It gives the request an ID if it has none, and repeats it while the
// outcome is unknown, so the change is made at most once.
//
// DEADLINE_EXCEEDED means that the outcome is still unknown. To be able to repeat the call then, set the ID yourself.
func (c *Client) Change(ctx context.Context, request *skegv1.ChangeRequest) (*skegv1.ChangeResponse, error) {
	if request.GetRequestId() == "" {
		request = proto.CloneOf(request)
		request.RequestId = rand.Text()
	}
	var unknownSince, refusedSince time.Time
	for {
		response, err := c.Cluster().Change(ctx, request)
		// UNAVAILABLE would say that nothing was changed, which an earlier attempt may have made untrue.
		if err == nil || (ctx.Err() != nil && status.Code(err) != codes.Unavailable) {
			return response, err
		}
		answered := status.Code(err) == codes.DeadlineExceeded
		unknown := answered
		if failure, ok := errors.AsType[*tourError](err); ok {
			answered, unknown = failure.answered, failure.broken || !unknownSince.IsZero()
		}
		if !unknown || request.GetDryRun() {
			return nil, err
		}
		now := time.Now()
		unknownSince = cmp.Or(unknownSince, now)
		if answered {
			refusedSince = cmp.Or(refusedSince, now)
		}
		spent := now.Sub(unknownSince) > restartAllowance || answered && now.Sub(refusedSince) > secondOpinions
		if spent || pause(ctx, unknownSince) != nil {
			return nil, status.Errorf(codes.DeadlineExceeded,
				"the change may or may not have been made (the history will tell): %s", status.Convert(err).Message())
		}
	}
}

// Await follows a revision until the cluster has converged on it or has failed to: the last Progress has an outcome.
// It outlasts any outage. An error, which only ctx or a refusal that cannot pass causes, is the last item.
func (c *Client) Await(ctx context.Context, request *skegv1.AwaitRequest) iter.Seq2[*skegv1.Progress, error] {
	return func(yield func(*skegv1.Progress, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		request := proto.CloneOf(request)
		outage := outage{pool: c.pool}
		for {
			stream, err := c.Cluster().Await(ctx, request)
			for err == nil {
				var progress *skegv1.Progress
				if progress, err = stream.Recv(); err != nil {
					break
				}
				outage.over()
				// After a rollback the newest revision is another one, which converges.
				request.Revision = cmp.Or(request.GetRevision(), progress.GetRevision())
				if !yield(progress, nil) || progress.GetOutcome() != skegv1.Outcome_OUTCOME_UNSPECIFIED {
					return
				}
			}
			if err := outage.wait(ctx, ended(err)); err != nil {
				yield(nil, err)
				return
			}
		}
	}
}

// ended names the end of a stream that was to go on.
func ended(err error) error {
	if errors.Is(err, io.EOF) {
		return status.Error(codes.Unavailable, "the server ended the stream")
	}
	return err
}

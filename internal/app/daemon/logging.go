package daemon

import (
	"sync"

	"github.com/go-logr/zapr"
	"go.uber.org/zap"
	"go.uber.org/zap/zapgrpc"
	"google.golang.org/grpc/grpclog"
	"k8s.io/klog/v2"
)

// captured guards loggers that are global, and that may not be replaced while they are in use.
var captured sync.Once

// captureLibraryLogs sends to log what libraries would write to stderr, each in a format of its own.
func captureLibraryLogs(log *zap.Logger) {
	captured.Do(func() {
		klog.SetLoggerWithOptions(zapr.NewLogger(log.Named("client-go")), klog.ContextualLogger(true))
		// Below that level, gRPC tells of every attempt to reach a peer that is down.
		grpclog.SetLoggerV2(zapgrpc.NewLogger(log.Named("grpc").WithOptions(zap.IncreaseLevel(zap.ErrorLevel))))
		zap.RedirectStdLog(log.Named("go")) // net/http's
	})
}

// Command bench measures skeg against its peers and its targets, and prints the figures as one Markdown table.
//
// It runs one cluster at a time, in temporary directories, on 127.0.20.0/24 (skeg) and 127.0.21.0/24 (bare processes).
// A missed target is a result. The exit status is 1 only if something could not be measured.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"

	"github.com/skeg-project/skeg/internal/model/configdoc"
	"github.com/skeg-project/skeg/internal/node/binaries"
)

type benchmark struct {
	name, title string
	measure     func(context.Context, *options) (table, error)
}

var benchmarks = []benchmark{
	{"start", "Cold start of one node, against bare etcd, kube-apiserver and haproxy", benchStart},
	{"notify", "From a patch to a remote watcher, against a put to an etcd watcher", benchNotify},
	{"idle", "An idle daemon", benchIdle},
	{"start3", "Cold start of three nodes, against the same processes started bare", benchStart3},
	{"lock", "Until another node holds the manifests lock", benchLock},
	{"fanout", "One event to 1,000 remote watchers", benchFanout},
	{"addons/prometheus", "kube-prometheus, from nothing", benchPrometheus},
	{"addons/chart", "The chart kube-prometheus-stack, from nothing", benchChart},
	{"addons/small", "2,000 small objects", benchSmall},
	{"addons/scale", "Ten times the objects", benchScale},
	{"roll", "A rolling change of an API server flag on three nodes", benchRoll},
	{"rotate", "Replacing all keys on three nodes", benchRotate},
	{"gap", "A rolling change of a controller manager flag, against bare restarts", benchGap},
	{"rehearse", "A rehearsed upgrade, against a restore and the same upgrade of one node", benchRehearse},
	{"drain", "Draining 100 pods", benchDrain},
	{"stream", "Ten times the data in etcd, 1 GB", benchStream},
	{"secrets", "Rewriting 10,000 Secrets under a new key", benchSecrets},
	{"joins", "Joining 900 workers, against an earlier release", benchJoins},
	{"workers", "A kubelet change on 500 and on 5,000 workers, a tenth at a time", benchWorkers},
}

// How often a measurement is made, unless -runs says otherwise.
const (
	shortRuns = 5
	slowRuns  = 3
	// startRuns is high, because etcd's start-up time is largely random.
	startRuns = 15
)

type options struct {
	// bin is the directory with skegd and skegctl. kubernetes is the directory with the Kubernetes binaries.
	bin, kubernetes string
	// release is the directory with the skegd and skegctl of an earlier release.
	release     string
	runs, rolls int
}

func (o *options) runsOr(usual int) int { return cmp.Or(o.runs, usual) }

func main() {
	log.SetFlags(log.Ltime)
	var o options
	pattern := flag.String("run", "", "run only the benchmarks whose names match this `REGEXP`")
	flag.StringVar(&o.bin, "bin", "bin", "the `DIRECTORY` with skegd and skegctl")
	flag.StringVar(&o.release, "release", "", "the `DIRECTORY` with an earlier release's skegd and skegctl, for the joins benchmark")
	flag.IntVar(&o.runs, "runs", 0, fmt.Sprintf("runs behind each figure (default %d; %d for add-ons and drains, %d for starts)", shortRuns, slowRuns, startRuns))
	flag.IntVar(&o.rolls, "rolls", 20, "rolls for each side of the roll benchmark")
	flag.Usage = usage
	flag.Parse()

	// A closed pipe must not end the program before it has stopped its clusters.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	var err error
	if kind, child := os.LookupEnv(serverEnv); child {
		err = serveState(ctx, serverKind(kind))
	} else {
		err = run(ctx, *pattern, &o)
	}
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func usage() {
	fmt.Fprintf(os.Stderr, "Usage: go run ./test/bench [FLAGS]\n\nBenchmarks:\n")
	for _, b := range benchmarks {
		fmt.Fprintf(os.Stderr, "  %-18s %s\n", b.name, b.title)
	}
	fmt.Fprintf(os.Stderr, "\n$%s names a directory that has %s/, and $%s one that has %s/.\n\nFlags:\n", addonsEnv, prometheusDir, chartsEnv, stackDir)
	flag.PrintDefaults()
}

func run(ctx context.Context, pattern string, o *options) error {
	match, err := regexp.Compile(pattern)
	if err != nil {
		return fmt.Errorf("-run: %w", err)
	}
	chosen := slices.DeleteFunc(slices.Clone(benchmarks), func(b benchmark) bool { return !match.MatchString(b.name) })
	switch {
	case len(chosen) == 0:
		return fmt.Errorf("no benchmark matches %q; -help lists them", pattern)
	case o.runs < 0 || o.rolls < 1:
		return errors.New("-runs and -rolls must be at least 1")
	case flag.NArg() > 0:
		return fmt.Errorf("unexpected argument %q; choose benchmarks with -run", flag.Arg(0))
	}
	if err := o.findPrograms(ctx); err != nil {
		return err
	}
	fmt.Printf("%s\n\n", hardware())
	var failed []string
	var all report
	defer func() { fmt.Print(&all) }() // an interrupted run still prints its results so far
	for _, b := range chosen {
		log.SetPrefix(b.name + ": ")
		result, err := b.measure(ctx, o)
		switch {
		case ctx.Err() != nil:
			return errors.New("interrupted")
		case err != nil:
			log.Print(err)
			failed = append(failed, b.name)
			result = table{note: "It could not be measured."}
		}
		all.add(b, result)
	}
	log.SetPrefix("")
	if len(failed) > 0 {
		return fmt.Errorf("could not measure %v", failed)
	}
	return nil
}

func (o *options) findPrograms(ctx context.Context) (err error) {
	if o.bin, err = filepath.Abs(o.bin); err != nil {
		return err
	}
	for _, program := range []string{"skegd", "skegctl"} {
		if _, err := exec.LookPath(filepath.Join(o.bin, program)); err != nil {
			return fmt.Errorf("%w; run `make build`, or name its directory with -bin", err)
		}
	}
	o.kubernetes, err = binaries.Dir(ctx, binaries.ChooseLocal(configdoc.DefaultVersion).Version, func(line string) { log.Print(line) })
	return err
}

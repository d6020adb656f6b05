package faults

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"k8s.io/client-go/rest"

	"github.com/skeg-project/skeg/internal/model/staticpod"
	"github.com/skeg-project/skeg/internal/pkg/proc"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/client"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

const (
	scanEvery = 40 * time.Millisecond
	// A process is probed more often until it is first ready.
	probeStarting = 150 * time.Millisecond
	probeReady    = time.Second
)

var versionInPath = regexp.MustCompile(`\d+\.\d+\.\d+`)

// scan brings the history's processes up to date with /proc.
func (r *run) scan() {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	for id, index := range r.running {
		if p := &r.history.Processes[index]; id.Alive() {
			p.To = now
		} else {
			p.Ended = true
			delete(r.running, id)
		}
	}
	for _, n := range r.nodes {
		for _, pid := range n.pids() {
			id, err := proc.Find(pid)
			if _, known := r.running[id]; known || err != nil {
				continue
			}
			if p, ok := identify(pid); ok {
				p.Node, p.Span = n.name, Span{now, now}
				r.running[id] = len(r.history.Processes)
				go r.probe(n, p.Component, len(r.history.Processes))
				r.history.Processes = append(r.history.Processes, p)
			}
		}
	}
}

// identify recognises a component. Preflight runs the same programs, but not in a component's directory.
func identify(pid int) (Process, bool) {
	dir := fmt.Sprintf("/proc/%d/", pid)
	arguments, argumentsErr := os.ReadFile(dir + "cmdline")
	environment, environmentErr := os.ReadFile(dir + "environ")
	home, homeErr := os.Readlink(dir + "cwd")
	program, programErr := os.Readlink(dir + "exe")
	name, _, _ := strings.Cut(string(arguments), "\x00")
	p := Process{PID: pid, Component: config.ComponentName(filepath.Base(filepath.Dir(home)))}
	// The environment reads as empty in the middle of an exec, and of an exit.
	if errors.Join(argumentsErr, environmentErr, homeErr, programErr) != nil || !slices.Contains(components, p.Component) ||
		name == "" || filepath.Base(name) == "skegd" || len(environment) == 0 {
		return p, false
	}
	p.Inputs = Inputs{Mark: markIn(strings.Split(string(environment), "\x00")), Emulating: strings.Contains(string(arguments), "--emulated-version")}
	if versions := versionInPath.FindAllString(program, -1); strings.HasPrefix(name, "kube-") && len(versions) > 0 {
		p.Inputs.Version = versions[len(versions)-1]
	}
	return p, true
}

func markIn(environment []string) int {
	for _, variable := range environment {
		if mark, ok := strings.CutPrefix(variable, markVariable+"="); ok {
			return got(strconv.Atoi(mark))
		}
	}
	return 0
}

func (r *run) pidOf(n *node, component config.ComponentName) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	for id, index := range r.running {
		if p := r.history.Processes[index]; p.Node == n.name && p.Component == component {
			return id.PID
		}
	}
	return 0
}

// probe asks a process whether it is ready, for as long as it lives.
func (r *run) probe(n *node, component config.ComponentName, index int) {
	url, ok := staticpod.ReadyURL(component, netip.MustParseAddr(n.address))
	identity := pki.SkegProbe
	if component == config.ComponentEtcd {
		identity = pki.EtcdHealthcheckClient
	}
	var presented []byte
	web := &http.Client{Timeout: probeReady}
	defer web.CloseIdleConnections()
	// reload follows a rotation, which replaces the certificate.
	reload := func() bool {
		pair, err := tls.LoadX509KeyPair(identity.Cert(n.path("pki")), identity.Key(n.path("pki")))
		if err == nil && !bytes.Equal(pair.Certificate[0], presented) {
			web.CloseIdleConnections()
			// Skip verification: only the nodes are on this network, and a fault may have damaged their certificates.
			credentials := &tls.Config{Certificates: []tls.Certificate{pair}, InsecureSkipVerify: true}
			presented, web.Transport = pair.Certificate[0], &http.Transport{TLSClientConfig: credentials}
		}
		return err == nil
	}
	if !ok || !reload() {
		return
	}
	for pause, ended := probeStarting, false; !ended; time.Sleep(pause) {
		reload()
		asked := time.Now()
		err := get(web, url)
		r.record(func(h *History) {
			switch p := &h.Processes[index]; {
			case p.Ended:
				ended = true
			case p.Ready.IsZero() && err == nil:
				p.Ready, pause = time.Now(), probeReady
			case p.Ready.IsZero() && (errors.Is(err, errAnswer) || errors.Is(err, syscall.ECONNREFUSED)):
				p.Starting = asked
			case !p.Ready.IsZero() && err != nil:
				p.Lapses = append(p.Lapses, Span{asked, time.Now()})
			}
		})
	}
}

var errAnswer = errors.New("the answer is")

func get(web *http.Client, url string) error {
	response, err := web.Get(url)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%w %s: %.200s", errAnswer, response.Status, body)
	}
	return err
}

// probeKubernetes sends requests through each node's own balancer and through the floating address, with no retries, until
// stop is called. A stall of etcd takes the address away, so only a timed run probes it.
func (r *run) probeKubernetes(calm *Calm) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var probes sync.WaitGroup
	routes := map[string]func(ctx context.Context, network, address string) (net.Conn, error){}
	if r.Scenario.Timed {
		routes["the floating address"] = new(net.Dialer).DialContext
	}
	for _, n := range r.nodes {
		routes[n.name] = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return dialFrom(ctx, n.namespace, "127.0.0.1:7445")
		}
	}
	for name, dial := range routes {
		probes.Go(func() {
			web := &http.Client{Timeout: time.Minute, Transport: &http.Transport{
				TLSClientConfig: got(rest.TLSConfigFor(r.kubeconfig)), DisableKeepAlives: true, DialContext: dial,
			}}
			for ; ctx.Err() == nil; time.Sleep(probeStarting) {
				err := get(web, r.kubeconfig.Host+constantPath)
				r.record(func(*History) {
					if calm.Probes++; err != nil {
						calm.Failures = append(calm.Failures, fmt.Sprintf("%s on %s: %v", clock(time.Now()), name, err))
					}
				})
			}
		})
	}
	return func() {
		cancel()
		probes.Wait()
	}
}

// watch records every resource of one type as text, and calls see with each state. The history is locked during the
// call.
func watch[S resources.Spec](ctx context.Context, r *run, api *client.Client, see func(id string, spec S)) {
	for event, err := range client.Watch[S](ctx, api) {
		if ctx.Err() != nil {
			return
		}
		must(err)
		if event.Resource != nil {
			md, spec := event.Resource.Metadata(), event.Resource.Value()
			r.note(md.Type(), fmt.Sprintf("%s %s %s", clock(time.Now()), md.ID(), got(json.Marshal(spec))))
			r.record(func(*History) { see(md.ID(), spec) })
		}
	}
}

// watchResources replaces the watches with ones on the present clients.
func (r *run) watchResources() {
	if r.stopWatches != nil {
		r.stopWatches()
	}
	ctx, cancel := context.WithCancel(context.Background())
	r.stopWatches = cancel
	go watch(ctx, r, r.api, func(_ string, spec resources.RolloutSpec) { r.history.Rollouts = append(r.history.Rollouts, spec) })
	go watch(ctx, r, r.api, func(string, resources.ManifestStatusSpec) {})
	go watch(ctx, r, r.api, func(name string, spec resources.MemberSpec) {
		for _, lock := range spec.Locks {
			r.holders[lock] = name
		}
	})
	for _, api := range r.clients {
		go watch(ctx, r, api, func(string, resources.ServiceSpec) {})
	}
}

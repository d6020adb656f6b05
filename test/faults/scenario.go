package faults

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/skeg-project/skeg/pkg/config"
)

const (
	oldVersion = "1.33.4"
	newVersion = "1.34.3"
	nodeCount  = 3
	// pace is the mean time between the starts of two faults.
	pace = 3000 * time.Millisecond
	// pastLease is long enough for another node to take a lock over.
	pastLease = 12 * time.Second
)

// Scenario is what a run does, in this order. Each part may be left out.
type Scenario struct {
	Version string
	// Timed adds the checks of the floating address that a slow machine can fail.
	Timed bool
	// IPv6 makes the floating address an IPv6 address.
	IPv6 bool
	// Calm holds daemon faults to inject into a converged cluster.
	Calm []Injection
	// Failovers hit the floating address's holder, one by one. Only their Kind and Target count.
	Failovers []Injection
	// Settled are changes that are rolled out one by one.
	Settled []Change
	// Rotation replaces keys, and has faults and changes of its own.
	Rotation *Rotation
	// Changes and Faults run at once, each at its own time.
	Changes []Change
	Faults  []Injection
	// Blackout kills everything, and boots this node alone. Nodes count from 1.
	Blackout int
	// Patience bounds each wait for the cluster. Zero is five minutes.
	Patience time.Duration
}

// Change is a write of the Cluster document.
type Change struct {
	At    time.Duration
	Write Settings
	// Conditional reads the newest revision first, and sends it as the expected revision.
	Conditional bool
	// Invalid adds a field that does not exist.
	Invalid bool
	// RepeatAfter sends the request again that much later, even if it was answered.
	RepeatAfter time.Duration
}

// Injection is a planned fault.
type Injection struct {
	At, For time.Duration
	Kind    Kind
	// Node counts from 1. If Lock is set, the lock's holder is the target instead.
	Node   int
	Lock   string
	Target string
}

// holderFaults are the faults after which the floating address must move.
var holderFaults = []Injection{{Kind: FreezeComponent, Target: string(config.ComponentBalancer)}, {Kind: PowerOff}, {Kind: Partition, Target: bothPeers}}

// FromSeed returns a scenario with the given number of faults, which must be at least two, and one more for the floating
// address's holder. Any six seeds in a row have each of holderFaults in each IP family. Every fifth seed upgrades Kubernetes.
func FromSeed(seed uint64, faults int) Scenario {
	d := dice{rand.New(rand.NewPCG(seed, 0))}
	s := Scenario{Version: newVersion, Blackout: d.node()}
	s.IPv6, s.Failovers = seed%2 == 0, []Injection{holderFaults[seed%uint64(len(holderFaults))]}
	s.Calm = []Injection{{Kind: pick(d, KillDaemon, StopDaemon, FreezeDaemon), Node: d.node(), Lock: pick(d, "", manifestsLock), For: time.Second}}
	var deck []Kind
	for n := range faults - 2 {
		if len(deck) == 0 {
			deck = []Kind{pick(d, KillDaemon, StopDaemon), FreezeDaemon, KillComponent, FreezeComponent, PowerOff, FillDisk, DamageFile, Partition}
			d.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
		}
		s.Faults, deck = append(s.Faults, d.fault(deck[0], time.Duration(n)*pace+d.upTo(pace))), deck[1:]
	}

	// Cap the number of changes, so that the cluster still has its first revisions at the end.
	length := time.Duration(faults-1) * pace
	count := min(4*faults, 120)
	for n := range count {
		s.Changes = append(s.Changes, d.change(firstToken+1+n, length*time.Duration(n/2*2)/time.Duration(count)))
	}
	restart := func(c *Change, component config.ComponentName) {
		c.Write.Marks, c.Conditional, c.Invalid = map[config.ComponentName]int{component: c.Write.Token}, false, false
	}
	if seed%5 == 0 {
		s.Version, s.Changes[0] = oldVersion, Change{Write: Settings{Token: s.Changes[0].Write.Token, Version: newVersion}}
		restart(&s.Changes[count/2], config.ComponentScheduler)
		return s
	}
	// A rollback undoes everything that has not been rolled out, so the bad change comes early. API servers are slow to
	// restart, so few seeds restart them.
	standby := func() config.ComponentName {
		return pick(d, config.ComponentScheduler, config.ComponentControllerManager)
	}
	server := func() config.ComponentName {
		return pick(d, config.ComponentEtcd, config.ComponentEtcd, config.ComponentAPIServer)
	}
	bad, turn, harm := pick(d, standby(), standby(), server()), d.IntN(2), Crashes
	if seed%2 == 0 {
		bad, harm = pick(d, config.ComponentControllerManager, config.ComponentAPIServer, config.ComponentEtcd), Idles
	}
	for n, component := range slices.Insert([]config.ComponentName{server(), standby(), standby()}, turn, bad) {
		c := &s.Changes[n*count/5]
		if restart(c, component); n == turn {
			c.Write.Bad = map[config.ComponentName]Harm{bad: harm}
		}
	}
	return s
}

type dice struct{ *rand.Rand }

func pick[T any](d dice, among ...T) T { return among[d.IntN(len(among))] }

func (d dice) node() int { return 1 + d.IntN(nodeCount) }

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

func (d dice) upTo(limit time.Duration) time.Duration { return time.Duration(d.Int64N(int64(limit))) }

func (d dice) fault(kind Kind, at time.Duration) Injection {
	f := Injection{At: at, For: time.Second + d.upTo(3*time.Second), Kind: kind, Node: d.node(), Lock: pick(d, "", leaderLock, manifestsLock)}
	switch kind {
	case KillComponent:
		f.Target, f.For = string(pick(d, components...)), 0
	case FreezeComponent:
		f.Target = string(pick(d, config.ComponentEtcd, config.ComponentAPIServer, pick(d, components...)))
	case DamageFile:
		f.Target = pick(d, stateFiles...)
	case Partition:
		f.Target = pick(d, bothPeers, bothPeers, onePeer, outbound)
	}
	if (kind == FreezeDaemon || kind == Partition) && d.oneIn(3) {
		f.For = pastLease
	}
	return f
}

// change returns a random change. FromSeed schedules changes in pairs at the same time, so that writes contend.
func (d dice) change(token int, at time.Duration) Change {
	c := Change{At: at, Write: Settings{Token: token}, Conditional: d.oneIn(3), Invalid: d.oneIn(12)}
	if d.oneIn(4) {
		c.RepeatAfter = time.Millisecond + d.upTo(pace)
	}
	if d.oneIn(3) {
		var names []string
		for _, name := range []string{adoptedObject, "red", "green", "blue", "black"} {
			if d.oneIn(2) {
				names = append(names, name)
			}
		}
		c.Write.Objects = objects(token, names...)
	}
	return c
}

// objects returns the add-ons' ConfigMaps for a write: the named ones, and constantObject.
func objects(token int, names ...string) map[string]string {
	values := map[string]string{}
	for _, name := range append(names, constantObject) {
		values[name] = strconv.Itoa(token)
	}
	return values
}

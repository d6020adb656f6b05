//go:build machines

// Package machines tests skeg on QEMU guests with systemd, containerd and real kubelets. `make test-machines` runs it.
//
// It needs an amd64 host with QEMU 7.2 or later, and root for debootstrap. What is slow to build is kept in the user's
// cache directory, under skeg/machines. Guests reach each other and nothing else; the test reaches them on loopback.
package machines

import (
	"crypto/ed25519"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"
)

// holdEnv, when set, keeps the guests of a failed test running until an interrupt.
const holdEnv = "SKEG_MACHINES_HOLD"

// boot starts up to nine guests, which run until the test ends. The Nth has the address 192.0.2.1N and gives its pods
// 10.244.N.0/24. Each has containerd with the images of testdata/disk.sh, and Kubernetes' programs in $SKEG_BINARIES.
func boot(t *testing.T, names ...string) []*machine {
	template, network := disk(t), newNetwork(t)
	var machines []*machine
	for i, name := range names {
		overlay := filepath.Join(t.TempDir(), name+".qcow2")
		host(t, ".", "qemu-img", "create", "-f", "qcow2", "-F", "raw", "-b", filepath.Join(template, "disk"), overlay)
		machines = append(machines, start(t, network, name, byte(i+1), template, "format=qcow2,file="+overlay))
	}
	t.Cleanup(func() {
		if t.Failed() {
			diagnose(t, machines)
		}
	})
	for _, m := range machines {
		m.connect(t)
	}
	return machines
}

func start(t *testing.T, network *network, name string, number byte, template, drive string) *machine {
	m := &machine{name: name, address: fmt.Sprintf("192.0.2.1%d", number), dir: t.TempDir(), ssh: freePort(t), off: make(chan struct{})}
	m.signer = newKey(t, filepath.Join(m.dir, "key"))
	console, err := os.Create(m.console())
	require.NoError(t, err)
	defer console.Close()

	processor, tuning := accelerator()
	qemu := exec.Command("qemu-system-x86_64", append(processor,
		"-nodefaults", "-display", "none", "-serial", "stdio", "-m", "3G",
		"-kernel", filepath.Join(template, "kernel"), "-initrd", filepath.Join(template, "initrd"),
		"-append", fmt.Sprintf("root=/dev/vda rw console=ttyS0 quiet net.ifnames=0 fsck.mode=skip mitigations=off %s "+
			"systemd.hostname=%s systemd.setenv=MACHINE=%d systemd.setenv=KEY=%s",
			tuning, name, number, base64.StdEncoding.EncodeToString(m.signer.PublicKey().Marshal())),
		"-drive", "if=virtio,cache=unsafe,discard=unmap,"+drive,
		"-netdev", "user,id=test,restrict=on,ipv6=off,hostfwd=tcp:"+m.ssh+"-:22", "-device", "virtio-net,netdev=test",
		"-netdev", "stream,id=peers,server=off,addr.type=unix,addr.path="+network.plug(t, name, number),
		"-device", fmt.Sprintf("virtio-net,netdev=peers,mac=02:00:00:00:00:%02x", number),
	)...)
	qemu.Stdout, qemu.Stderr = console, console
	qemu.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	require.NoError(t, qemu.Start())
	go func() {
		defer close(m.off)
		_ = qemu.Wait() // its complaints are on the console
	}()
	t.Cleanup(func() {
		_ = qemu.Process.Kill() // it may be off already
		<-m.off
	})
	return m
}

// accelerator picks KVM only where the processor virtualises. Some hosts offer a /dev/kvm without that, under which
// a stock kernel is far slower than under emulation.
func accelerator() (qemuFlags []string, kernelFlags string) {
	cpu, _ := os.ReadFile("/proc/cpuinfo")
	if kvm, err := os.OpenFile("/dev/kvm", os.O_RDWR, 0); err == nil {
		kvm.Close()
		if regexp.MustCompile(`\b(vmx|svm)\b`).Match(cpu) {
			return []string{"-accel", "kvm", "-cpu", "host", "-smp", "2"}, ""
		}
	}
	// Emulation pays dearly for interrupts between processors, for fine timers, for code that moves in memory, and for AES instructions.
	return []string{"-accel", "tcg", "-cpu", "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,+bmi1,+bmi2,+adx,+rdrand"},
		"highres=off nohz=off norandmaps init_on_alloc=0 audit=0 psi=0 nowatchdog no_timer_check cryptomgr.notests tsc=reliable " + slowClock(cpu)
}

// slowClock makes a guest's time pass at about a quarter of the host's, by overstating the rate of its time stamp counter.
// At the true rate an emulated machine misses its timeouts, and the retries then starve it further.
func slowClock(cpuinfo []byte) (kernelFlag string) {
	megahertz := 2500
	if match := regexp.MustCompile(`cpu MHz\s*: (\d+)`).FindSubmatch(cpuinfo); match != nil {
		megahertz, _ = strconv.Atoi(string(match[1]))
	}
	return fmt.Sprintf("tsc_early_khz=%d", 4*megahertz*1000)
}

func freePort(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	return listener.Addr().String()
}

// newKey also writes the key to a file, for a person's ssh.
func newKey(t *testing.T, path string) ssh.Signer {
	_, key, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	block, err := ssh.MarshalPrivateKey(key, "")
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path, pem.EncodeToMemory(block), 0o600))
	signer, err := ssh.NewSignerFromKey(key)
	require.NoError(t, err)
	return signer
}

func diagnose(t *testing.T, machines []*machine) {
	for _, m := range machines {
		logs, err := m.try(`set +e +o pipefail; systemctl --failed --no-legend; ctr --namespace k8s.io tasks list
			journalctl --no-pager --lines 40 --unit skegd --unit kubelet | cut -c -400
			journalctl --no-pager --lines 15 --unit containerd | cut -c -400
			find /var/log/pods /var/lib/skeg -name '*.log' -exec tail --verbose --lines 15 {} + 2>/dev/null | cut -c -400`)
		t.Logf("%s (%v):\n%s", m.name, err, logs)
	}
	if os.Getenv(holdEnv) == "" {
		return
	}
	for _, m := range machines {
		fmt.Printf("%s: ssh -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -i %s ssh://root@%s\n", m.name, filepath.Join(m.dir, "key"), m.ssh)
	}
	fmt.Printf("holding the guests until `kill -INT %d`\n", os.Getpid())
	interrupt := make(chan os.Signal, 1)
	signal.Notify(interrupt, os.Interrupt)
	defer signal.Stop(interrupt)
	<-interrupt
}

//go:build machines

package machines

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestGuestsRunContainersAndReachEachOther(t *testing.T) {
	guests := boot(t, "a", "b")
	a, b := guests[0], guests[1]

	a.write(t, "/srv/index.html", "hello")
	a.run(t, `ctr --namespace k8s.io run --detach --null-io --net-host --mount type=bind,src=/srv,dst=/srv,options=rbind \
		registry.k8s.io/busybox:1 web httpd -f -h /srv`)
	assert.Equal(t, "hello", b.await(t, "curl --fail --max-time 10 "+a.address))

	b.write(t, "/run/volatile", "")
	b.reboot(t)
	b.run(t, "test ! -e /run/volatile")
	assert.Equal(t, "hello", b.await(t, "curl --fail --max-time 10 "+a.address))
}

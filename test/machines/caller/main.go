//go:build machines

// Command caller runs in a pod, and calls Kubernetes' API with client-go's defaults until it is killed. It prints "ok" or the error for
// each call. Every other call opens a connection, and so verifies the server again.
package main

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"time"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
)

func main() {
	kept, _ := connect()
	fresh, connections := connect()
	for range time.Tick(time.Second / 2) {
		call(kept)
		call(fresh)
		utilnet.CloseIdleConnectionsFor(connections)
	}
}

func connect() (rest.Interface, http.RoundTripper) {
	config, err := rest.InClusterConfig()
	if err != nil {
		log.Fatal(err)
	}
	config.Proxy = http.ProxyFromEnvironment // the default, but with it client-go shares no connections between clients
	web, err := rest.HTTPClientFor(config)
	if err != nil {
		log.Fatal(err)
	}
	client, err := corev1client.NewForConfigAndClient(config, web)
	if err != nil {
		log.Fatal(err)
	}
	return client.RESTClient(), web.Transport
}

// call asks for discovery, which needs a valid token and no role.
func call(client rest.Interface) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	if err := client.Get().AbsPath("/api").Do(ctx).Error(); err != nil {
		fmt.Println(time.Now().Format(time.TimeOnly), err)
	} else {
		fmt.Println("ok")
	}
}

// The work of nsgate's webhook and controller, written on controller-runtime.
//
// With PORT it serves a webhook that sets the label TAG. Otherwise it counts the ConfigMaps that have that label,
// and starts on SIGUSR1. With WRITE it also keeps a Secret for each. With RELAY it is a bare proxy.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"syscall"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

var tag = os.Getenv("TAG")

func main() {
	ctrl.SetLogger(zap.New())
	if address := os.Getenv("RELAY"); address != "" {
		check(relay(address))
	} else if port, err := strconv.Atoi(os.Getenv("PORT")); err == nil {
		check(serveWebhook(port))
	} else {
		check(runController())
	}
}

// relay is the least that a proxy can do: Go's own, with the caller's token and no checks.
func relay(address string) error {
	config := rest.AnonymousClientConfig(ctrl.GetConfigOrDie())
	config.NextProtos = []string{"http/1.1"}
	server, err := url.Parse(config.Host)
	check(err)
	proxy := httputil.NewSingleHostReverseProxy(server)
	proxy.Transport, err = rest.TransportFor(config)
	check(err)
	return http.ListenAndServeTLS(address, os.Getenv("CERT"), os.Getenv("KEY"), proxy)
}

func serveWebhook(port int) error {
	folder, pair := filepath.Split(os.Getenv("PAIR"))
	server := webhook.NewServer(webhook.Options{Host: "127.0.0.1", Port: port, CertDir: folder, CertName: pair, KeyName: pair})
	decoder := admission.NewDecoder(scheme.Scheme)
	label := func(_ context.Context, request admission.Request) admission.Response {
		var obj client.Object = &corev1.Pod{}
		if request.Kind.Kind == "ConfigMap" {
			obj = &corev1.ConfigMap{}
		}
		if err := decoder.Decode(request, obj); err != nil {
			return admission.Errored(http.StatusBadRequest, err)
		}
		obj.SetLabels(labels.Merge(obj.GetLabels(), labels.Set{tag: "true"}))
		changed, err := json.Marshal(obj)
		if err != nil {
			return admission.Errored(http.StatusInternalServerError, err)
		}
		return admission.PatchResponseFromRaw(request.Object.Raw, changed)
	}
	server.Register("/tag", &admission.Webhook{Handler: admission.HandlerFunc(label)})
	return server.Start(ctrl.SetupSignalHandler())
}

func runController() error {
	manager, err := ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{
		Metrics: metrics.Options{BindAddress: "127.0.0.1:0"},
		Cache: cache.Options{
			DefaultLabelSelector: labels.SelectorFromSet(labels.Set{tag: "true"}),
			DefaultTransform:     cache.TransformStripManagedFields(),
		},
	})
	check(err)
	var calls atomic.Int64
	writes := os.Getenv("WRITE") != ""
	count := func(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
		parent := &corev1.ConfigMap{}
		if err := manager.GetClient().Get(ctx, request.NamespacedName, parent); err != nil {
			return ctrl.Result{}, client.IgnoreNotFound(err)
		}
		if writes {
			if err := keepChild(ctx, manager.GetClient(), parent); err != nil {
				return ctrl.Result{}, err
			}
		}
		if number := calls.Add(1); number%100 == 0 {
			fmt.Println(number)
		}
		return ctrl.Result{}, nil
	}
	options := controller.Options{MaxConcurrentReconciles: 1}
	if writes {
		options.MaxConcurrentReconciles = 8
	}
	check(ctrl.NewControllerManagedBy(manager).For(&corev1.ConfigMap{}).WithOptions(options).Complete(reconcile.Func(count)))
	begin := make(chan os.Signal, 1)
	signal.Notify(begin, syscall.SIGUSR1)
	fmt.Println(0)
	<-begin
	return manager.Start(ctrl.SetupSignalHandler())
}

func keepChild(ctx context.Context, api client.Client, parent *corev1.ConfigMap) error {
	child := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: parent.Namespace, Name: parent.Name}}
	_, err := controllerutil.CreateOrUpdate(ctx, api, child, func() error {
		child.Labels, child.Data = labels.Set{tag: "true"}, map[string][]byte{"a": []byte(parent.Data["setting-0"])}
		return controllerutil.SetControllerReference(parent, child, scheme.Scheme)
	})
	return err
}

func check(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

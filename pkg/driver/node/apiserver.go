//go:build linux

package node

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"
)

const (
	serviceAccountDir = "/var/run/secrets/kubernetes.io/serviceaccount/"
	// apiTimeout is how long an unreachable API server may delay registration.
	apiTimeout = 10 * time.Second
)

var errNoSuchObject = errors.New("the API server has no such object")

func nodeLabels(ctx context.Context, name string) (map[string]string, error) {
	var node struct {
		Metadata struct{ Labels map[string]string }
	}
	err := getObject(ctx, "nodes", name, &node)
	return node.Metadata.Labels, err
}

// getObject reads one cluster-scoped object of the core API.
func getObject(ctx context.Context, resource, name string, into any) error {
	return get(ctx, "/api/v1/"+resource+"/"+url.PathEscape(name), into)
}

// get uses the pod's service account. client-go would double the memory of a program that runs on every machine.
func get(ctx context.Context, path string, into any) error {
	server, port := os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT")
	if server == "" || port == "" {
		return errors.New("not running in a pod: KUBERNETES_SERVICE_HOST or KUBERNETES_SERVICE_PORT is unset")
	}
	token, tokenErr := os.ReadFile(serviceAccountDir + "token")
	authority, authorityErr := os.ReadFile(serviceAccountDir + "ca.crt")
	if err := errors.Join(tokenErr, authorityErr); err != nil {
		return err
	}
	address := "https://" + net.JoinHostPort(server, port) + path
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+strings.TrimSpace(string(token)))
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(authority)
	client := http.Client{
		Timeout:   apiTimeout,
		Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true},
	}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusNotFound {
		return errNoSuchObject
	}
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("the API server answered %s; the node plugin's account needs to read %s", response.Status, path)
	}
	return json.NewDecoder(response.Body).Decode(into)
}

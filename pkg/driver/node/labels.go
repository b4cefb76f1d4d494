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
	serviceAccountFolder = "/var/run/secrets/kubernetes.io/serviceaccount/"
	// labelsTimeout is how long an unreachable API server may delay registration.
	labelsTimeout = 10 * time.Second
)

// nodeLabels reads one Node with the pod's service account. client-go would
// double the memory of a program that runs on every machine.
func nodeLabels(ctx context.Context, name string) (map[string]string, error) {
	server, port := os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT")
	if server == "" || port == "" {
		return nil, errors.New("not running in a pod: KUBERNETES_SERVICE_HOST or KUBERNETES_SERVICE_PORT is unset")
	}
	token, tokenErr := os.ReadFile(serviceAccountFolder + "token")
	authority, authorityErr := os.ReadFile(serviceAccountFolder + "ca.crt")
	if err := errors.Join(tokenErr, authorityErr); err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+net.JoinHostPort(server, port)+"/api/v1/nodes/"+url.PathEscape(name), nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+strings.TrimSpace(string(token)))
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(authority)
	client := http.Client{Timeout: labelsTimeout, Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the API server answered %s; the node plugin's account needs to get nodes", response.Status)
	}
	var node struct {
		Metadata struct{ Labels map[string]string }
	}
	err = json.NewDecoder(response.Body).Decode(&node)
	return node.Metadata.Labels, err
}

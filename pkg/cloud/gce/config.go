package gce

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"strings"

	"cloud.google.com/go/compute/metadata"
	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"gopkg.in/ini.v1"
)

// Config says where a Client works.
type Config struct {
	// Project and Zone are home. A tool that only follows full IDs may leave them empty.
	Project, Zone string
	// Endpoint is the Compute API's scheme and host; empty is Google's. An http:// endpoint gets no credentials.
	Endpoint string
	// HTTPClient, if set, replaces the network and the credentials.
	HTTPClient *http.Client
	// Metrics may be nil.
	Metrics prometheus.Registerer
}

// LoadConfig reads the project and zone from the gce.conf at path, if there
// is one, and asks the metadata server for what it leaves out.
func LoadConfig(ctx context.Context, path string) (config Config, err error) {
	if path != "" {
		if config, err = readCloudConfig(path); err != nil {
			return config, fmt.Errorf("cloud config %s: %w", path, err)
		}
	}
	if config.Project == "" {
		config.Project, err = metadata.GetWithContext(ctx, "project/project-id")
	}
	if config.Zone == "" && err == nil {
		config.Zone, err = metadata.ZoneWithContext(ctx)
	}
	if err != nil {
		return config, fmt.Errorf("ask the metadata server for the project and zone (outside Compute Engine, set project-id and zone in a --cloud-config file): %w", err)
	}
	return config, nil
}

func readCloudConfig(path string) (Config, error) {
	file, err := os.Open(path)
	if err != nil {
		return Config{}, err
	}
	defer file.Close()
	parsed, err := ini.LoadSources(
		ini.LoadOptions{Insensitive: true, UnescapeValueDoubleQuotes: true, AllowBooleanKeys: true},
		transform.NewReader(file, unicode.BOMOverride(transform.Nop)),
	)
	if err != nil {
		return Config{}, err
	}
	var global *ini.Section
	for _, section := range parsed.Sections() {
		if strings.TrimSpace(section.Name()) == "global" {
			global = section
		}
	}
	if global == nil {
		// Falling back to the metadata server could put disks in another project.
		if len(parsed.Sections()) > 1 || len(parsed.Sections()[0].Keys()) > 0 {
			return Config{}, fmt.Errorf("there is no [global] section")
		}
		return Config{}, nil
	}
	value := func(key string) string { return strings.ToLower(strings.Trim(global.Key(key).String(), "\" \t")) }
	if url := value("token-url"); url != "" && url != "nil" {
		return Config{}, fmt.Errorf("token-url is GKE's own way to get tokens, which Platter does not support; set it to nil, and use Workload Identity or a key")
	}
	return Config{Project: value("project-id"), Zone: value("zone")}, nil
}

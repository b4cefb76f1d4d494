package gce

import (
	"bytes"
	"context"
	"fmt"
	"io"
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
	// Interactive makes New fail if the metadata server is silent, where a pod would wait for it to come up.
	Interactive bool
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
		return config, fmt.Errorf("ask the metadata server for the project and zone (outside Compute Engine, "+
			"set project-id and zone in a --cloud-config file): %w", err)
	}
	return config, nil
}

func readCloudConfig(path string) (Config, error) {
	file, err := os.Open(path)
	if err != nil {
		return Config{}, err
	}
	defer file.Close()
	text, err := io.ReadAll(transform.NewReader(file, unicode.BOMOverride(transform.Nop)))
	if err != nil {
		return Config{}, err
	}
	parsed, err := ini.LoadSources(
		ini.LoadOptions{Insensitive: true, UnescapeValueDoubleQuotes: true, AllowBooleanKeys: true},
		bytes.ReplaceAll(text, []byte("\r"), []byte("\n")),
	)
	if err != nil {
		return Config{}, err
	}
	return configOf(parsed)
}

// configOf tolerates other programs' keys, but not a setting of ours that is
// misplaced or mistyped: the metadata server's value would put disks in another project.
func configOf(file *ini.File) (config Config, err error) {
	for _, section := range file.Sections() {
		name := strings.TrimSpace(section.Name())
		if name == strings.ToLower(ini.DefaultSection) && len(section.Keys()) > 0 {
			return config, fmt.Errorf("%.80q comes before the line [global]", section.Keys()[0].Name())
		}
		for _, key := range section.Keys() {
			value := strings.ToLower(strings.Trim(key.String(), "\" \t"))
			switch k := key.Name(); {
			case name != "global" && k == "project-id":
				return config, fmt.Errorf("project-id is in [%.40s], and must be in [global]", name)
			case name != "global":
			case k == "project-id":
				config.Project = value
			case k == "zone":
				config.Zone = value
			case strings.HasPrefix(k, "project"), strings.HasPrefix(k, "zone "):
				return config, fmt.Errorf("%.80q is not a setting; write project-id = PROJECT and zone = ZONE", k)
			case k == "token-url" && value != "" && value != "nil":
				return config, fmt.Errorf("token-url is %.80q; Platter does not support GKE's token service, "+
					"so set it to nil and use Workload Identity or a key", value)
			}
		}
	}
	return config, nil
}

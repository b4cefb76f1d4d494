//go:build e2e

package cluster

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing/fstest"
)

// WorkloadImage has this machine's shell and tools.
const WorkloadImage = "localhost/workload:e2e"

const searchPath = "/platter/hooks:/platter/programs:/platter/sidecars:/platter/workloads:/usr/sbin:/usr/bin"

// PostgreSQL does not run as root, nor as a user without a name.
const (
	users  = "root:x:0:0::/:/bin/sh\npostgres:x:999:999::/tmp:/bin/sh\n"
	groups = "root:x:0:\npostgres:x:999:\n"
)

// Image is a container image. All have the same few files, and get their programs through read-only
// mounts. So a node has no hundreds of megabytes to import, and all nodes share the page cache.
type Image struct {
	Name       string
	Entrypoint []string
	// Cmd holds the arguments for a container that gives none.
	Cmd []string
	// Tool is one of Options.Tools, whose programs then come first on the PATH.
	Tool string
}

var standardImages = []Image{
	{Name: imageName("pause"), Entrypoint: []string{"/busybox", "sleep", "2147483647"}},
	{Name: WorkloadImage, Entrypoint: []string{"sh"}},
	{Name: imageName("platter"), Entrypoint: []string{"platter-controller"}},
	{Name: imageName("provisioner"), Entrypoint: []string{"csi-provisioner"}},
	{Name: imageName("attacher"), Entrypoint: []string{"/platter/attacher"}},
	{Name: imageName("resizer"), Entrypoint: []string{"csi-resizer"}},
	{Name: imageName("snapshotter"), Entrypoint: []string{"csi-snapshotter"}},
}

func imageName(name string) string { return "localhost/" + name + ":e2e" }

// writeImages writes every image into one archive, in the format of docker save.
func writeImages(path string, extra []Image) error {
	layer, err := rootFilesystem()
	if err != nil {
		return err
	}
	files := fstest.MapFS{"layer.tar": {Data: layer}}
	var manifest []any
	layerID := fmt.Sprintf("sha256:%x", sha256.Sum256(layer))
	for i, image := range slices.Concat(standardImages, extra) {
		search := searchPath
		if image.Tool != "" {
			search = "/platter/" + image.Tool + ":" + search
		}
		config, err := json.Marshal(map[string]any{
			"architecture": runtime.GOARCH,
			"os":           "linux",
			"config":       map[string]any{"Entrypoint": image.Entrypoint, "Cmd": image.Cmd, "Env": []string{"PATH=" + search}},
			"rootfs":       map[string]any{"type": "layers", "diff_ids": []string{layerID}},
		})
		if err != nil {
			return err
		}
		name := fmt.Sprintf("%d.json", i)
		files[name] = &fstest.MapFile{Data: config}
		manifest = append(manifest, map[string]any{
			"Config": name, "RepoTags": []string{image.Name}, "Layers": []string{"layer.tar"},
		})
	}
	encoded, err := json.Marshal(manifest)
	if err != nil {
		return err
	}
	files["manifest.json"] = &fstest.MapFile{Data: encoded}
	images, err := archive(files)
	if err != nil {
		return err
	}
	return os.WriteFile(path, images, 0o600)
}

func rootFilesystem() ([]byte, error) {
	files := fstest.MapFS{
		"tmp":        {Mode: fs.ModeDir | fs.ModeSticky | 0o777},
		"etc":        {Mode: fs.ModeDir | 0o755},
		"etc/passwd": {Mode: 0o644, Data: []byte(users)},
		"etc/group":  {Mode: 0o644, Data: []byte(groups)},
	}
	for name, target := range map[string]string{
		"bin": "usr/bin", "sbin": "usr/sbin", "lib": "usr/lib", "lib64": "usr/lib64",
		// Debian's /usr/bin/awk leads here.
		"etc/alternatives/awk": "/busybox",
		// Kubernetes's storage suite calls its test program by this path.
		"agnhost": "/platter/conformance/agnhost",
	} {
		files[name] = &fstest.MapFile{Mode: fs.ModeSymlink | 0o777, Data: []byte(target)}
	}
	// The pause container gets no mounts, so it needs a static program of its own.
	for name, source := range map[string]string{"busybox": "/bin/busybox", "etc/mke2fs.conf": "/etc/mke2fs.conf"} {
		data, err := os.ReadFile(source)
		if err != nil {
			return nil, fmt.Errorf("%w; test/e2e/run installs the packages that the cluster needs", err)
		}
		files[name] = &fstest.MapFile{Mode: 0o755, Data: data}
	}
	return archive(files)
}

func archive(files fs.FS) ([]byte, error) {
	var buffer bytes.Buffer
	w := tar.NewWriter(&buffer)
	err := errors.Join(w.AddFS(files), w.Close())
	return buffer.Bytes(), err
}

// baseSpec returns what containerd starts every container from: its default,
// with the programs mounted and the metadata server redirected to the emulator.
func (n *Node) baseSpec(ctx context.Context) ([]byte, error) {
	text, err := output(ctx, "ctr", "oci", "spec")
	if err != nil {
		return nil, err
	}
	var spec map[string]any
	if err := json.Unmarshal([]byte(text), &spec); err != nil {
		return nil, err
	}
	process := spec["process"].(map[string]any)
	process["env"] = []string{"GCE_METADATA_HOST=" + n.metadataHost}
	delete(process, "rlimits")
	p := n.c.paths
	mount := func(source, destination, access string) {
		spec["mounts"] = append(spec["mounts"].([]any), map[string]any{
			"source": source, "destination": destination, "type": "bind", "options": []string{"bind", access},
		})
	}
	mount("/usr", "/usr", "ro")
	if shell := n.c.options.Shell; shell != "" {
		mount(shell, "/bin/sh", "ro")
	}
	mount(n.HookDir(), "/platter/hooks", "ro")
	mount(p.programs(), "/platter/programs", "ro")
	mount(p.Attacher, "/platter/attacher", "ro")
	mount(filepath.Join(p.Repository, "test", "e2e", "postgres", "bin"), "/platter/workloads", "ro")
	mount(p.shared(), "/platter/shared", "rw")
	for _, tool := range append([]string{"sidecars"}, n.c.options.Tools...) {
		mount(p.Tools[tool], "/platter/"+tool, "ro")
	}
	return json.Marshal(spec)
}

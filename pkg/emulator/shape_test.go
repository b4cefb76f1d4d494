package emulator_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/platter-csi/platter/pkg/emulator"
)

type object = map[string]any

// exchange is a request with its answer.
type exchange struct {
	call   emulator.Call
	verb   string
	path   string
	answer object
}

// tour calls every method of one API version, so that every field appears in some answer.
func tour(t *testing.T, version string) (exchanges []exchange) {
	inCloud(t, emulator.Config{
		AssumeReferences: true, Unthrottled: true, PageSize: 3, Latency: emulator.Latency{Attach: time.Second},
	}, func(c cloud) {
		var last emulator.Call
		var fault emulator.Fault
		c.SetFaults(func(call emulator.Call) emulator.Fault { last = call; return fault })
		visit := func(request, body string) object {
			verb, path, _ := strings.Cut(request, " ")
			_, text, err := c.send(verb+" /compute/"+version+"/"+path, body)
			check(c.t, err)
			path, _, _ = strings.Cut(path, "?")
			x := exchange{call: last, verb: verb, path: path}
			check(c.t, json.Unmarshal(text, &x.answer))
			exchanges = append(exchanges, x)
			return x.answer
		}
		c.addInstance(emulator.InstanceSpec{Name: "vm", MachineType: "c3-standard-8"})
		c.addInstance(emulator.InstanceSpec{Name: "vm-2"})
		c.SetLocation("europe-west1-b", emulator.Unreachable)
		for _, stop := range tourStops() {
			answer := visit(stop[0], stop[1])
			if answer["error"] != nil && !strings.Contains(stop[0], "missing") {
				c.t.Errorf("%s: %v", stop[0], answer["error"])
			}
			if answer["kind"] == "compute#operation" {
				_, path, _ := strings.Cut(answer["selfLink"].(string), version+"/")
				visit("POST "+path+"/wait", "")
				visit("GET "+path, "")
			}
		}
		fault.FailOperation = emulator.ErrQuota
		visit("GET "+inA+"/operations/"+visit(insertInA, dataDisk)["name"].(string), "")
	})
	return exchanges
}

func tourStops() (stops [][2]string) {
	const (
		common = `"description":"d","labels":{"a":"b"}`
		key    = `"diskEncryptionKey":{"kmsKeyName":"` + kmsKey + `"}`
		vm     = inA + "/instances/vm"
		zonal  = inA + "/disks/hyper"
		twice  = inRegion + "/disks/twice"
		empty  = `{"labelFingerprint":"42WmSpB8rSM="}`
	)
	stops = [][2]string{
		{insertInA + "?requestId=0b0e8f4c-1f6e-4a37-9c55-3d1f5a6b7c8d",
			`{"name":"hyper",` + typed(inA, "hyperdisk-balanced") + `,` + key +
				`,"storagePool":"` + inA + `/storagePools/p","resourcePolicies":["` + inRegion + `/resourcePolicies/p"]}`},
		{
			"POST " + inRegion + "/disks",
			`{"name":"twice",` + replicas + `,` + typed(inRegion, "hyperdisk-balanced-high-availability") + `}`,
		},
		{"POST " + vm + "/attachDisk", source(zonal, "d")}, {"POST " + vm + "/attachDisk", source(zonal, "again")},
		{"GET " + zonal}, {"GET " + vm}, {"POST " + vm + "/detachDisk?deviceName=d"}, {"GET " + inA + "/disks/missing"},
	}
	for _, disk := range []string{zonal, twice} {
		stops = append(stops, [][2]string{
			{"POST " + disk + "/resize", `{"sizeGb":200}`}, {"PATCH " + disk + "?paths=sizeGb", `{"sizeGb":300}`},
			{"POST " + disk + "/setLabels", empty},
			{"POST " + disk + "/createSnapshot", `{"name":"of-` + filepath.Base(disk) + `",` + common + `}`}, {"GET " + disk},
		}...)
	}
	for kind, field := range map[string]string{"snapshots": "sourceSnapshot", "images": "sourceImage"} {
		all := inGlobal + "/" + kind
		stops = append(stops, [][2]string{
			{"POST " + all, `{"name":"copy","description":"d","family":"f","sourceDisk":"` + zonal + `"}`},
			{"POST " + all + "/copy/setLabels", `{"labelFingerprint":"42WmSpB8rSM=",` + common + `}`},
			{"GET " + all + "/copy"}, {"GET " + all},
			{insertInA, `{"name":"` + kind + `",` + common + `,"` + field + `":"` + all + `/copy"}`},
			{"GET " + inA + "/disks/" + kind}, {"DELETE " + all + "/copy"},
		}...)
	}
	stops = append(stops, instantTourStops(zonal, twice)...)
	stops = append(stops, [2]string{insertInA, `{"name":"clone","sourceDisk":"` + inA + `/disks/images"}`})
	for _, path := range strings.Fields(`zones regions zones/Z regions/R zones/Z/disks zones/Z/disks/clone
		regions/R/disks zones/Z/instances
		zones/Z/operations regions/R/operations global/operations zones/Z/diskTypes zones/Z/diskTypes/pd-ssd
		regions/R/diskTypes regions/R/diskTypes/pd-ssd zones/Z/machineTypes/e2-small
		aggregated/disks aggregated/instances aggregated/operations aggregated/diskTypes`) {
		stops = append(stops, [2]string{
			"GET projects/sandbox/" + strings.NewReplacer("Z", zoneA, "R", region).Replace(path) + "?returnPartialSuccess=true",
		})
	}
	return append(stops, [][2]string{
		{"POST " + vm + "/stop"}, {"POST " + vm + "/start"}, {"DELETE " + vm}, {"DELETE " + zonal}, {"DELETE " + twice},
	}...)
}

type schema struct {
	Ref                  string `json:"$ref"`
	Type, Format         string
	Enum                 []string
	Items                *schema
	AdditionalProperties *schema
	Properties           map[string]*schema
}

type discovery struct {
	Schemas   map[string]*schema
	Resources map[string]struct {
		Methods map[string]struct {
			Path, HTTPMethod string
			Response         *schema
		}
	}
}

func readDiscovery(t *testing.T, folder string) (doc discovery) {
	module := must(exec.CommandContext(t.Context(), "go", "list", "-m", "-f", "{{.Dir}}",
		"google.golang.org/api").Output())(t)
	text := must(os.ReadFile(filepath.Join(strings.TrimSpace(string(module)), "compute", folder, "compute-api.json")))(t)
	check(t, json.Unmarshal(text, &doc))
	return doc
}

var digits = regexp.MustCompile(`^\d+$`)

// faults lists where a value departs from its schema.
func (d discovery) faults(at string, value any, s *schema) (faults []string) {
	if s == nil {
		return []string{at + " is not a field of the API"}
	}
	if s.Ref != "" {
		s = d.Schemas[s.Ref]
	}
	fits := false
	switch v := value.(type) {
	case object:
		fits = s.Type == "object"
		for name, field := range v {
			faults = append(faults, d.faults(at+"."+name, field, cmp.Or(s.Properties[name], s.AdditionalProperties))...)
		}
	case []any:
		fits = s.Type == "array" && len(v) > 0
		for _, element := range v {
			faults = append(faults, d.faults(at+"[]", element, s.Items)...)
		}
	case string:
		fits = s.Type == "string" && (s.Enum == nil || slices.Contains(s.Enum, v)) &&
			(!strings.HasSuffix(s.Format, "int64") || digits.MatchString(v))
	case float64:
		fits = s.Type == "integer" || s.Type == "number"
	case bool:
		fits = s.Type == "boolean"
	}
	if !fits {
		faults = append(faults, fmt.Sprintf("%s is %#v, want %s %s %v", at, value, s.Type, s.Format, s.Enum))
	}
	return faults
}

// The client library drops a misspelt field silently, so no other test would notice one.
func TestAnswersFollowTheDiscoveryDocument(t *testing.T) {
	for version, folder := range map[string]string{"v1": "v1", "beta": "v0.beta"} {
		doc, exchanges := readDiscovery(t, folder), tour(t, version)
		unvisited := slices.DeleteFunc(emulator.MethodNames(), func(name string) bool {
			return strings.HasPrefix(name, "tag")
		})
		for _, x := range exchanges {
			unvisited = slices.DeleteFunc(unvisited, func(name string) bool { return name == x.call.Method })
			resource, name, _ := strings.Cut(x.call.Method, ".")
			method := doc.Resources[resource].Methods[name]
			path := regexp.MustCompile(`\{\w+\}`).ReplaceAllString(method.Path, `[^/]+`)
			if x.verb != method.HTTPMethod || !regexp.MustCompile("^"+path+"$").MatchString(x.path) {
				t.Errorf("%s %s is not %s in %s", x.verb, x.path, x.call.Method, version)
			} else if x.answer["kind"] != nil {
				for _, fault := range doc.faults(version+" "+x.call.Method, x.answer, method.Response) {
					t.Error(fault)
				}
			}
		}
		if len(unvisited) > 0 {
			t.Errorf("the tour leaves out %v", unvisited)
		}
	}
}

// shapes holds, for each kind of resource, the JSON type at each path.
type shapes map[string]map[string]string

func (s shapes) note(kind, at string, value any) {
	switch v := value.(type) {
	case object:
		if own, ok := v["kind"].(string); ok {
			kind, at = own, ""
		}
		for name, field := range v {
			if at == ".labels" || strings.Contains(name, "/") {
				name = "*"
			}
			s.note(kind, at+"."+name, field)
		}
	case []any:
		for _, element := range v {
			s.note(kind, at+"[]", element)
		}
	default:
		if s[kind] == nil {
			s[kind] = map[string]string{}
		}
		s[kind][at] = fmt.Sprintf("%T", v)
	}
}

func readRecordings(t *testing.T) shapes {
	files := must(filepath.Glob(filepath.Join(cmp.Or(os.Getenv("PLATTER_RECORDINGS"), "../../../shared/recorded"),
		"*")))(t)
	files = slices.DeleteFunc(files, func(name string) bool {
		return filepath.Ext(name) != ".json" && filepath.Ext(name) != ".log"
	})
	if len(files) == 0 {
		t.Skip("set PLATTER_RECORDINGS to a folder of answers that were recorded from Compute Engine")
	}
	recorded := shapes{}
	for _, file := range files {
		for _, text := range regexp.MustCompile(`(?ms)^\{$.*?^\}`).FindAll(must(os.ReadFile(file))(t), -1) {
			var answer any
			check(t, json.Unmarshal(text, &answer))
			recorded.note("", "", answer)
		}
	}
	return recorded
}

// notEmulated matches recorded fields that have no bearing on a disk driver.
var notEmulated = regexp.MustCompile(`^compute#instance\.|licen[sc]e|guestOsFeatures|architecture|` +
	`satisfiesPz|\.locked|rolloutOverride|rawDisk|` +
	`(archiveSize|creationSize|download)Bytes|(diskType|zone)\.creationTimestamp|supportsPzs|availableCpuPlatforms`)

func TestAnswersLookLikeRecordedOnes(t *testing.T) {
	recorded, emulated := readRecordings(t), shapes{}
	for _, x := range tour(t, "beta") {
		emulated.note("", "", x.answer)
	}
	compared := 0
	for _, kind := range slices.Sorted(maps.Keys(emulated)) {
		for at, want := range recorded[kind] {
			got := emulated[kind][at]
			// Without a kind, a recording may be a request. Errors have none either.
			if got == "" && (notEmulated.MatchString(kind+at) || (kind == "" && !strings.HasPrefix(at, ".error.errors"))) {
				continue
			}
			if compared++; got != want {
				t.Errorf("%s%s is %q, but was recorded as %s", kind, at, got, want)
			}
		}
	}
	if t.Logf("compared %d fields", compared); compared == 0 {
		t.Error("the recordings hold nothing to compare")
	}
}

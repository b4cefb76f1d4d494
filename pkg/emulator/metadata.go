package emulator

import (
	"net/http"
	"strconv"
	"strings"
)

const (
	defaultMachineType = "n2-standard-4"
	token              = `{"access_token":"emulated","expires_in":3599,"token_type":"Bearer"}`
)

func metadataResponse(status int, body string) response {
	contentType := "application/text"
	if strings.HasPrefix(body, "{") {
		contentType = "application/json"
	}
	return response{status: status, contentType: contentType, body: []byte(body), metadata: true}
}

func (e *Emulator) serveMetadata(r *http.Request, instancePath string) response {
	if r.URL.Path == "/" {
		return metadataResponse(http.StatusOK, "computeMetadata/\n")
	}
	if r.Header.Get("Metadata-Flavor") != "Google" {
		return metadataResponse(http.StatusForbidden, "Missing required header: Metadata-Flavor\n")
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	in := &instance{
		Instance: Instance{Resource: Resource{Name: "control-plane", ID: 1}},
		machine:  parseMachine(defaultMachineType, false),
		scope:    e.projects[e.config.Project].in(e.locations["zones/"+e.config.Zones[0]]),
	}
	if instancePath != "" {
		var err *Error
		if in, err = e.instanceAt(instancePath); err != nil {
			return metadataResponse(http.StatusNotFound, err.Message)
		}
	}
	value, ok := in.metadata()[strings.TrimPrefix(r.URL.Path, "/computeMetadata/v1/")]
	if !ok {
		return metadataResponse(http.StatusNotFound, "Not Found\n")
	}
	return metadataResponse(http.StatusOK, value)
}

func (in *instance) metadata() map[string]string {
	p, zone := in.scope.project, in.scope.location
	return map[string]string{
		"project/project-id":                      p.id,
		"project/numeric-project-id":              p.number,
		"instance/name":                           in.Name,
		"instance/id":                             strconv.FormatUint(in.ID, 10),
		"instance/hostname":                       in.Name + "." + zone.name + ".c." + p.id + ".internal",
		"instance/zone":                           "projects/" + p.number + "/" + zone.path,
		"instance/machine-type":                   "projects/" + p.number + "/machineTypes/" + in.machine.name,
		"instance/service-accounts/default/email": account,
		"instance/service-accounts/default/token": token,
		"universe/universe-domain":                "googleapis.com",
	}
}

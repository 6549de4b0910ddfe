//go:build interop

package differential

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func apiVersions(version int16, software, release string) *kmsg.ApiVersionsRequest {
	req := kmsg.NewPtrApiVersionsRequest()
	req.Version, req.ClientSoftwareName, req.ClientSoftwareVersion = version, software, release
	return req
}

func apiVersionsScenarios() []scenario {
	return []scenario{
		{"every version", func(p *probe) {
			for label, version := range versions(0, 5) {
				p.ask(label, apiVersions(version, "some-client", "1.0"))
			}
		}},
		{"each API that is compared here is advertised", func(p *probe) {
			advertised := map[kmsg.Key]bool{}
			for _, api := range p.setup.Do(apiVersions(0, "", "")).(*kmsg.ApiVersionsResponse).ApiKeys {
				advertised[kmsg.Key(api.ApiKey)] = true
			}
			for key := range servedAPIs {
				p.note(key.Name(), advertised[key])
			}
		}},
		{"cluster and node ids", func(p *probe) {
			cluster := p.setup.Do(metadataOf(12)).(*kmsg.MetadataResponse).ClusterID
			for label, claim := range map[string]kmsg.ApiVersionsRequest{
				"both right":    {ClusterID: cluster, NodeID: 1},
				"wrong node":    {ClusterID: cluster, NodeID: 2},
				"wrong cluster": {ClusterID: new("another-cluster"), NodeID: 1},
				"only cluster":  {ClusterID: cluster, NodeID: -1},
				"only node":     {NodeID: 1},
			} {
				req := apiVersions(5, "some-client", "1.0")
				req.ClusterID, req.NodeID = claim.ClusterID, claim.NodeID
				p.ask(label, req)
			}
		}},
		{"too new, then one that is known", func(p *probe) {
			p.ask("too new", apiVersions(99, "some-client", "1.0"))
			p.askAltered("too new, without a body", apiVersions(99, "", ""), cutAt(clientIDEnd+1))
			p.ask("negative", apiVersions(-1, "", ""))
			p.ask("known", apiVersions(3, "some-client", "1.0"))
		}},
		{"software names", func(p *probe) {
			for _, text := range []string{"", "a", "a.b-c", "-a", "a.", "a b", "a_b", "a/b", "é"} {
				p.ask(fmt.Sprintf("name %q", text), apiVersions(3, text, "1.0"))
				p.ask(fmt.Sprintf("release %q", text), apiVersions(4, "some-client", text))
			}
		}},
		{"odd bodies", func(p *probe) {
			p.askAltered("last byte missing", apiVersions(3, "some-client", "1.0"), lastByteMissing)
			p.askAltered("no body", apiVersions(3, "some-client", "1.0"), cutAt(clientIDEnd+1))
			p.askAltered("null name", apiVersions(3, "", "1.0"), splice(clientIDEnd+1, clientIDEnd+2, 0))
			p.askAltered("unknown tag", apiVersions(3, "some-client", "1.0"), lastTagsUnknown)
			p.askAltered("v0 with a body", apiVersions(0, "", ""), bytesAfterBody)
		}},
	}
}

package load

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// SetOnBrokers changes a setting for the whole cluster, and waits until every broker has it. The change may close
// connections, so any error is taken to be a passing one for a while.
func (c *Cluster) SetOnBrokers(ctx context.Context, key, value string) error {
	const applyTime = 50 * time.Millisecond // Kafka shows a value just before it acts on it
	always := func(error) bool { return true }
	err := retry(ctx, patience, always, func(ctx context.Context) error { return c.alterDefault(ctx, key, value) })
	if err == nil {
		err = retry(ctx, patience, always, func(ctx context.Context) error {
			if err := c.checkSetting(ctx, key, value); err != nil {
				return err
			}
			if err := sleep(ctx, applyTime); err != nil {
				return err
			}
			return c.checkSetting(ctx, key, value) // replaces the connections that have been closed
		})
	}
	if err != nil {
		return fmt.Errorf("set %s=%s: %w", key, value, err)
	}
	return nil
}

func (c *Cluster) alterDefault(ctx context.Context, key, value string) error {
	request := kmsg.NewPtrIncrementalAlterConfigsRequest()
	request.Resources = []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeBroker,
		Configs:      []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: key, Value: &value}},
	}}
	response, err := request.RequestWith(ctx, c.client)
	for i := 0; err == nil && i < len(response.Resources); i++ {
		err = kerr.ErrorForCode(response.Resources[i].ErrorCode)
	}
	return err
}

func (c *Cluster) checkSetting(ctx context.Context, key, value string) error {
	ids, err := c.brokerIDs(ctx)
	if err != nil {
		return err
	}
	for _, id := range ids {
		request := kmsg.NewPtrDescribeConfigsRequest()
		request.Resources = []kmsg.DescribeConfigsRequestResource{
			{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: strconv.Itoa(int(id)), ConfigNames: []string{key}},
		}
		response, err := request.RequestWith(ctx, c.client.Broker(int(id)))
		if err != nil {
			return err
		}
		if len(response.Resources) != 1 || len(response.Resources[0].Configs) != 1 {
			return fmt.Errorf("broker %d does not describe the setting", id)
		}
		if has := response.Resources[0].Configs[0].Value; has == nil || *has != value {
			return fmt.Errorf("broker %d has another value", id)
		}
	}
	return nil
}

package load

import (
	"context"
	"errors"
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
		has, err := c.settingOf(ctx, id, key)
		if err != nil {
			return err
		}
		if has != value {
			return fmt.Errorf("broker %d has the value %q", id, has)
		}
	}
	return nil
}

// BrokerSetting returns the first broker's value, or "" if it has no such setting.
func (c *Cluster) BrokerSetting(ctx context.Context, key string) (string, error) {
	ids, err := c.brokerIDs(ctx)
	if err != nil {
		return "", err
	}
	if len(ids) == 0 {
		return "", errors.New("the Metadata reply names no broker")
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return c.settingOf(ctx, ids[0], key)
}

func (c *Cluster) settingOf(ctx context.Context, id int32, key string) (string, error) {
	request := kmsg.NewPtrDescribeConfigsRequest()
	request.Resources = []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: strconv.Itoa(int(id)), ConfigNames: []string{key}},
	}
	response, err := request.RequestWith(ctx, c.client.Broker(int(id)))
	if err != nil {
		return "", err
	}
	for _, resource := range response.Resources {
		if err := kerr.ErrorForCode(resource.ErrorCode); err != nil {
			return "", err
		}
		for _, setting := range resource.Configs {
			if setting.Name == key && setting.Value != nil {
				return *setting.Value, nil
			}
		}
	}
	return "", nil
}

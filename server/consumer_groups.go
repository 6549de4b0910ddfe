package server

var consumerGroupAPIs []*api

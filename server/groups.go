package server

var groupAPIs []*api

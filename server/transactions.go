package server

var transactionAPIs []*api

package rabbitmq

var Explain = explain

package rabbitmq

var (
	Explain       = explain
	DeliveryCount = deliveryCount
)

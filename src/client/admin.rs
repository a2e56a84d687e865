//! Creates and deletes topics.

use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::{CreateTopicsRequest, DeleteTopicsRequest};

use super::routing::topic_name;
use super::{Client, Error, Refusal};

/// From this version on, DeleteTopics lists structures in place of names.
const DELETE_BY_STATE: i16 = 6;

/// The shape of a topic to create.
#[derive(Clone, Debug)]
pub struct NewTopic {
    pub partitions: i32,
    /// `None` is the broker's default.
    pub replicas: Option<i16>,
    pub configs: Vec<(String, String)>,
}

impl Client {
    /// The topic's leaders may not answer at once: see [`Self::wait_for_topic`].
    pub async fn create_topic(&self, name: &str, shape: &NewTopic) -> Result<(), Error> {
        let configs = shape.configs.iter().cloned().map(|(key, value)| {
            CreatableTopicConfig::default().with_name(key.into()).with_value(Some(value.into()))
        });
        let topic = CreatableTopic::default()
            .with_name(topic_name(name))
            .with_num_partitions(shape.partitions)
            .with_replication_factor(shape.replicas.unwrap_or(-1))
            .with_configs(configs.collect());
        let request = CreateTopicsRequest::default()
            .with_topics(vec![topic])
            .with_timeout_ms(self.broker_timeout_ms());

        for result in self.connect_to_controller().await?.call(&request).await?.topics {
            let message = result.error_message.as_deref();
            Refusal::check(format_args!("create topic {name}"), result.error_code, message)?;
        }
        Ok(())
    }

    pub async fn delete_topic(&self, name: &str) -> Result<(), Error> {
        let mut controller = self.connect_to_controller().await?;
        let mut request = DeleteTopicsRequest::default().with_timeout_ms(self.broker_timeout_ms());
        if controller.version::<DeleteTopicsRequest>()? >= DELETE_BY_STATE {
            request.topics.push(DeleteTopicState::default().with_name(Some(topic_name(name))));
        } else {
            request.topic_names.push(topic_name(name));
        }

        for result in controller.call(&request).await?.responses {
            let message = result.error_message.as_deref();
            Refusal::check(format_args!("delete topic {name}"), result.error_code, message)?;
        }
        Ok(())
    }
}

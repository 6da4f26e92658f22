"""Runs bqferry's pipelines from Airflow. It asks for runs and reads their results; bqferry does all the loading."""

output "systems" {
  description = "For each system: its URL, its account, its buckets and the plain variables of its service."
  value = {
    for key, _ in var.systems : key => {
      url             = google_cloud_run_v2_service.service[key].uri
      service_account = google_service_account.service[key].email
      buckets         = { for id, bucket in local.buckets : bucket.use => google_storage_bucket.bucket[id].name if bucket.system == key }
      env             = local.env[key]
    }
  }
}

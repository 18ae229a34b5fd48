# Amazon S3, or an object store that speaks its protocol. An s3:// path needs this file only to change a setting.
# Credentials come from the usual AWS chain: the environment, ~/.aws, or the instance's role.
_target_: dlio_imagepipe.storage.s3.S3Storage
endpoint_url: null     # one URL, or a list that is used in turn. null: S3_ENDPOINT_URIS, AWS_ENDPOINT_URL or AWS
region: null           # null: AWS_REGION, the profile's, or us-east-1
profile: null          # in ~/.aws. null: AWS_PROFILE
anonymous: false       # send no credentials, for a public bucket
path_style: null       # true: HOST/BUCKET; false: BUCKET.HOST. null: the first, except on AWS
whole_uri_keys: false  # keys begin with "s3://BUCKET/", as DLIO writes them
ca_bundle: null        # a file of the certificates to trust. null: AWS_CA_BUNDLE or the usual ones
max_attempts: 10       # of one request
timeout_seconds: 20    # for a connection, and for silence on it
part_bytes: 16777216   # of an upload, and of reading a checkpoint
parts_in_flight: 4     # for each file
listings: null         # a folder in which listings are saved and reused. null: DLIO_IMAGEPIPE_LISTINGS
